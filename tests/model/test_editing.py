import itertools
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import weebill
from tests.synthetic import LABELS, draw
from weebill.errors import DataError, GalleryError
from weebill.model import editing
from weebill.model.description import describe, list_gallery
from weebill.model.file import open_model
from weebill.model.gallery import Gallery, Record

NEW = "gold-cross"


def five(label=NEW):
    return [draw(label, seed) for seed in range(5)]


def answer(model, label):
    with weebill.load(model) as recognizer:
        return recognizer.predict(draw(label, 500)).label


def counts(model):
    classes = open_model(model).classes
    return dict(zip(classes.names, classes.counts.tolist(), strict=True))


@pytest.mark.parametrize("with_gallery", [True, False])
def test_a_class_is_enrolled_and_forgotten(model, with_gallery):
    if not with_gallery:
        model.with_suffix(".gallery").unlink()
    before = describe(model)
    assert answer(model, NEW) is None
    weebill.enroll(model, NEW, five())
    enrolled = describe(model)
    assert [answer(model, label) for label in (NEW, *LABELS)] == [NEW, *LABELS]
    assert weebill.forget(model, NEW) == 5
    after = describe(model)
    assert after["classes"] == before["classes"]
    assert before["revision"] < enrolled["revision"] < after["revision"]
    assert before["fingerprint"] == enrolled["fingerprint"] == after["fingerprint"]
    assert model.with_suffix(".gallery").exists() == with_gallery


def test_forgetting_an_example_undoes_its_enrolment_and_wipes_its_image(model):
    before = open_model(model).classes
    [example_id] = weebill.enroll(model, LABELS[0], draw(NEW, 0))
    with Gallery(model.with_suffix(".gallery")) as gallery:
        picture = gallery.image(example_id)[-300:-100]
    assert not np.array_equal(open_model(model).classes.sums[0], before.sums[0])
    weebill.forget(model, example_id)
    assert np.array_equal(open_model(model).classes.sums[0], before.sums[0])
    assert picture not in model.with_suffix(".gallery").read_bytes()


def test_enrolling_again_relabels_and_never_doubles(model):
    for label in ("first", "first", "second"):
        weebill.enroll(model, label, five())
    assert counts(model) == {**dict.fromkeys(LABELS, 24), "second": 5}


@pytest.mark.parametrize("with_gallery", [True, False])
def test_writers_at_once_lose_nothing(model, with_gallery):
    if not with_gallery:
        model.with_suffix(".gallery").unlink()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: weebill.enroll(model, f"class {n}", draw(NEW, n)), range(4)))
    assert len(counts(model)) == len(LABELS) + 4


@pytest.mark.parametrize("with_gallery", [True, False])
def test_refusals_change_nothing(model, with_gallery):
    if not with_gallery:
        model.with_suffix(".gallery").unlink()
    for label in LABELS[1:]:
        weebill.forget(model, label)
    before = {path: path.read_bytes() for path in model.parent.iterdir()}
    for attempt, cause in (
        (lambda: weebill.forget(model, LABELS[0]), "last"),
        (lambda: weebill.forget(model, "nothing"), "nothing"),
        (lambda: weebill.enroll(model, NEW, b"no image"), "no readable image"),
        (lambda: weebill.enroll(model, "two\nlines", five()), "one line"),
        (lambda: weebill.enroll(model, "_unknown", five()), "no class"),
    ):
        with pytest.raises(DataError, match=cause):
            attempt()
    assert {path: path.read_bytes() for path in model.parent.iterdir()} == before


def test_galleries_merge_to_the_same_in_any_order(model, tmp_path):
    def branch(name, source=model):
        shutil.copy(source.with_suffix(".gallery"), tmp_path / f"{name}.gallery")
        return shutil.copy(source, tmp_path / f"{name}.weebill")

    office, shop = branch("office"), branch("shop")
    weebill.enroll(office, NEW, five())
    weebill.forget(office, LABELS[0])
    ids = weebill.enroll(shop, "blue-disc", five("blue-disc"))
    late = branch("late", shop)
    weebill.forget(late, ids[0])
    for number, order in enumerate(itertools.permutations([office, shop, late])):
        target = branch(f"target{number}")
        editing.merge(target, [path.with_suffix(".gallery") for path in order])
        assert counts(target) == {**dict.fromkeys(LABELS[1:], 24), NEW: 5, "blue-disc": 4}
    assert editing.merge(target, [shop.with_suffix(".gallery")]) == 0
    assert answer(target, NEW) == NEW


def test_merging_beside_a_lone_model_keeps_its_classes(model, tmp_path):
    lone = shutil.copy(model, tmp_path / "lone.weebill")
    for label in LABELS[1:]:
        weebill.forget(model, label)
    weebill.enroll(model, NEW, five())
    editing.merge(lone, [model.with_suffix(".gallery")])
    assert counts(lone) == {LABELS[0]: 24, NEW: 5}


def test_a_newer_or_foreign_gallery_is_refused_untouched(model):
    path = model.with_suffix(".gallery")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(GalleryError, match=r"format 2.*upgrade"):
        list_gallery(model)
    path.write_text("my notes, " * 100)
    with pytest.raises(GalleryError, match=r"shapes\.gallery"):
        weebill.enroll(model, NEW, five())
    assert path.read_text() == "my notes, " * 100


def test_listing_imports_neither_numpy_nor_pillow(model):
    script = (
        "import sys; from weebill.device.examples import list_gallery; "
        "print(len(list_gallery(sys.argv[1])), {'numpy', 'PIL'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, model], text=True)
    assert printed == f"{len(LABELS)} set()\n"


def test_a_marker_that_is_outranked_wipes_nothing(model):
    [example_id] = weebill.enroll(model, NEW, draw(NEW, 0))
    with Gallery(model.with_suffix(".gallery")) as gallery:
        assert gallery.put([Record(example_id, NEW, "enrolled", "", 1, True, True)]) == 0
        assert gallery.image(example_id)
