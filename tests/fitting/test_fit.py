import io
import logging
import shutil
import sys
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

import weebill
from tests import synthetic
from tests.synthetic import LABELS, arrays, draw
from weebill.errors import BudgetError, DataError
from weebill.fitting.heads import HeadPlan, fit_head
from weebill.model.description import describe
from weebill.units import parse_bytes


def fitted(tmp_path, *data, recipe="gradients", **options):
    return weebill.fit(*data, recipe=recipe, **options).save(tmp_path / "m.weebill")


def test_pixels_learns_shapes(tmp_path):
    labels = ("blue-disc", "blue-cross", "blue-triangle")
    path = fitted(tmp_path, arrays(labels), recipe="pixels")
    assert weebill.evaluate(path, arrays(labels, 10, 100)).accuracy >= 0.9


@pytest.mark.parametrize("fixture", ["shared_model", "shared_nested_model"])
def test_tiers_nest_and_score_what_the_table_says(request, fixture):
    path = request.getfixturevalue(fixture)
    table = describe(path)["tiers"]
    scored = weebill.evaluate(path, arrays(count=10, first_seed=100)).tiers
    for stated, measured in zip(table, scored, strict=True):
        assert measured.accuracy == pytest.approx(stated["accuracy"], abs=0.05)
        assert measured.code_accuracy == pytest.approx(stated["code_accuracy"], abs=0.05)
        assert stated["memory_bytes"] > 0 < stated["latency_ms"]
    codes = [weebill.load(path, tier=n).encode(draw(LABELS[0], 100)) for n in range(len(table))]
    assert len(table) >= 3
    for (small, short), (large, long) in pairwise(zip(table, codes, strict=True)):
        assert small["weight_bytes"] < large["weight_bytes"]
        assert long.startswith(short) == (small["exit"] == large["exit"])


@pytest.mark.parametrize("fixture", ["shared_model", "shared_nested_model"])
def test_blank_frames_and_strange_objects_are_unknown(request, fixture):
    generator = np.random.default_rng(7)
    strange = [
        np.zeros((240, 320, 3), np.uint8),
        generator.integers(0, 6, (240, 320, 3), np.uint8),
        generator.integers(0, 256, (100, 100, 3), np.uint8),
        np.indices((96, 96)).sum(axis=0).astype(np.uint8) // 8 % 2 * 255,
    ]
    with weebill.load(request.getfixturevalue(fixture)) as recognizer:
        assert [recognizer.predict(image).label for image in strange] == [None] * 4
        assert [recognizer.match(recognizer.encode(image)).label for image in strange] == [None] * 4
        images, labels = arrays(count=10, first_seed=100)
        assert [answer.label for answer in recognizer.predict_many(images)] == labels


@pytest.mark.parametrize("labels", [("red-left", "red-right"), ("red-disc", "green-disc")])
def test_mirror_images_and_colours_are_told_apart(tmp_path, labels):
    assert weebill.evaluate(fitted(tmp_path, arrays(labels)), arrays(labels, 10, 100)).accuracy == 1


def test_a_mark_at_the_end_of_a_long_image_is_learned(tmp_path):
    def strips(first_seed):
        marks, labels = arrays(("red-left", "red-right"), 16, first_seed, (40, 40))
        ground = np.random.default_rng(first_seed).integers(100, 160, (32, 40, 560, 3), np.uint8)
        return np.concatenate([ground, marks], axis=2), labels

    assert weebill.evaluate(fitted(tmp_path, strips(0)), strips(100)).accuracy >= 0.95


def test_a_class_between_the_others_is_learned_however_rare(tmp_path):
    def shades(seed):
        levels = np.repeat([60, 120, 180], [60, 10, 10])
        noise = np.random.default_rng(seed).integers(-15, 15, (80, 8, 8))
        return (levels[:, None, None] + noise).astype(np.uint8), levels

    assert weebill.evaluate(fitted(tmp_path, shades(0), recipe="pixels"), shades(1)).accuracy == 1


def test_every_form_of_a_sideways_photo_gets_the_upright_answer(shared_model, tmp_path):
    upright = draw("blue-triangle", 100, (400, 240))
    tags = Image.Exif()
    tags[0x0112] = 6
    path = tmp_path / "sideways.jpg"
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=tags, quality=95)
    with (
        weebill.load(shared_model) as recognizer,
        Image.open(io.BytesIO(path.read_bytes())) as opened,
    ):
        forms = path, str(path), path.read_bytes(), opened
        assert len({recognizer.encode(form) for form in forms}) == 1
        assert recognizer.predict(path).label == "blue-triangle"


def test_junk_splits_and_archives_give_the_same_model(shared_model, photos, tmp_path):
    root = tmp_path / "data"
    shutil.copytree(photos, root / "train")
    synthetic.write_folder(root / "test", ["gold-cross"], 2)
    for junk in (".DS_Store", "._1.jpg", "Thumbs.db", "notes.txt", ".ipynb_checkpoints/1.jpg"):
        (root / "train" / LABELS[0] / junk).parent.mkdir(exist_ok=True)
        (root / "train" / LABELS[0] / junk).write_bytes(b"junk")
    archive = shutil.make_archive(tmp_path / "data", "zip", root)
    assert (
        describe(fitted(tmp_path, archive))["fingerprint"] == describe(shared_model)["fingerprint"]
    )


def test_small_and_faulty_data_fits_and_each_fault_is_named_once(tmp_path, caplog):
    root = synthetic.write_folder(tmp_path / "data", count=5)
    synthetic.write_folder(root, ["gold-cross"], 1)
    (root / "empty").mkdir()
    (root / LABELS[0] / "cut.jpg").write_bytes((root / LABELS[0] / "0.jpg").read_bytes()[:900])
    shutil.copy(root / LABELS[0] / "1.jpg", root / LABELS[1] / "twice.jpg")
    with caplog.at_level(logging.WARNING, "weebill"):
        path = fitted(tmp_path, root)
    for name in ("empty", "cut.jpg", "twice.jpg", "gold-cross"):
        assert sum(name in message for message in caplog.messages) == 1
    assert len(caplog.messages) == 4
    assert weebill.evaluate(path, arrays(count=5, first_seed=100)).accuracy == 1


def test_one_image_a_class_fits_and_claims_no_accuracy(tmp_path):
    path = fitted(tmp_path, arrays(count=1))
    assert describe(path)["tiers"][-1]["accuracy"] is None
    assert weebill.load(path).predict(draw(LABELS[1], 100)).top[0].label == LABELS[1]


def test_one_class_is_refused():
    with pytest.raises(DataError, match="1 class,"):
        weebill.fit(arrays(LABELS[:1]), recipe="gradients")


@pytest.mark.parametrize("named", [True, False])
def test_bursts_do_not_inflate_the_reported_accuracy(tmp_path, named):
    """The labels mean nothing, so only a leak could score above chance."""
    generator = np.random.default_rng(0)
    for scene in range(24):
        folder = tmp_path / "data" / "ab"[scene % 2]
        folder.mkdir(parents=True, exist_ok=True)
        view = np.kron(generator.integers(20, 235, (4, 4, 3)), np.ones((10, 10, 1)))
        for frame in range(6):
            pixels = view[frame : frame + 32, :32] + generator.integers(-9, 9, (32, 32, 3))
            name = f"clip{scene}_{frame}" if named else generator.bytes(6).hex() + "x"
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{name}.png")
    assert describe(fitted(tmp_path, tmp_path / "data"))["tiers"][-1]["accuracy"] < 0.75


def test_examples_of_no_class_are_refused_and_count_in_evaluation(tmp_path):
    def with_trays(first_seed):
        images, labels = arrays((*LABELS, "red-square"), 16, first_seed)
        return images, [label if label in LABELS else "_unknown" for label in labels]

    path = fitted(tmp_path, with_trays(0))
    result = weebill.evaluate(path, with_trays(100))
    assert describe(path)["classes"] == sorted(LABELS)
    assert result.accuracy == 1
    assert result.unknown_rate == pytest.approx(0.25, abs=0.05)


def test_confidence_is_calibrated_on_real_digits(tmp_path):
    from weebill.fitting.digits import digits

    generator = np.random.default_rng(0)
    train, test = (
        (np.clip(images + generator.normal(0, 90, images.shape), 0, 255).astype(np.uint8), labels)
        for images, labels in digits()
    )
    rows = weebill.evaluate(fitted(tmp_path, train), test).rows
    confidences = np.array([row.answer.top[0].score for row in rows])
    hits = np.array([row.predicted == row.truth for row in rows])
    assert 0.5 < hits.mean() < 0.9
    for part in (confidences < 0.7, confidences >= 0.7):
        assert hits[part].mean() == pytest.approx(confidences[part].mean(), abs=0.08)


def test_budgets_hold_on_the_saved_file(tmp_path, photos):
    facts = describe(fitted(tmp_path, photos, max_size="12KB", max_uplink="6B", max_memory="50MB"))
    assert facts["file_bytes"] <= 12_000
    assert max(tier["code_bytes"] for tier in facts["tiers"]) == 6
    assert facts["tiers"][-1]["accuracy"] > 0.9


def test_an_unreachable_size_names_one_that_works(tmp_path, photos):
    with pytest.raises(BudgetError, match="--max-size") as refusal:
        fitted(tmp_path, photos, max_size="1KB")
    suggestion = str(refusal.value).split()[-1]
    assert fitted(tmp_path, photos, max_size=suggestion).stat().st_size <= parse_bytes(suggestion)


def test_with_no_recipe_it_says_what_it_could_not_try(photos, monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith("weebill.nets")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("pretrained", "finetune", "tiny"):
        monkeypatch.delitem(sys.modules, f"weebill.fitting.recipes.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert weebill.fit(photos).model.manifest.notes["recipe"] == "gradients"
    assert any("pretrained" in line and "[torch]" in line for line in caplog.messages)


@pytest.mark.parametrize("columns", [4, 6, 11, 15, 43, 44])
def test_a_worthless_last_column_is_still_in_the_code(columns):
    features = np.random.default_rng(0).standard_normal((20, columns), np.float32)
    features[:, -1] = 0
    head = fit_head(features, np.arange(20) % 2, HeadPlan(columns + 2, 0, None))
    assert head.quantizer.columns(head.quantizer.longest) == columns + 2
