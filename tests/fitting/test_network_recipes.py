"""The recipes that train a network, through `fit` and the saved file."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import weebill
from tests import synthetic
from weebill.errors import BudgetError, TrainingError, UnavailableError
from weebill.fitting.recipes import finetune, learning, tiny
from weebill.nets import training
from weebill.nets.backbones import load_backbone
from weebill.progress import Progress

# Mirror images, and shapes that differ only in colour.
TRAPS = ("red-left", "red-right", "green-disc", "blue-disc", "gold-cross")
SIZE = (32, 32)


class Notes(Progress):
    def __init__(self):
        self.text = ""

    def say(self, message):
        self.text += message + "\n"

    warn = say


def accuracy(path, labels, size=SIZE):
    return weebill.evaluate(path, synthetic.arrays(labels, 20, 1000, size)).accuracy


def needs(backbone):
    try:
        load_backbone(backbone)
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    notes, data = Notes(), synthetic.arrays(TRAPS, 30, size=SIZE)
    fitted = weebill.fit(data, recipe="tiny", max_size="55KB", progress=notes)
    return fitted.save(tmp_path_factory.mktemp("tiny") / "traps.weebill"), notes.text


def test_tiny_learns_mirror_images_and_colours_within_its_size(tiny_model):
    path, notes = tiny_model
    assert accuracy(path, TRAPS) >= 0.98
    assert 40_000 < path.stat().st_size <= 55_000
    assert re.search("[123] keep their label in a mirror", notes)


def test_every_tier_scores_in_a_new_process_what_the_table_says(tiny_model, tmp_path):
    folder = synthetic.write_folder(tmp_path, TRAPS, 20, first_seed=1000, size=SIZE)

    def run(*arguments):
        command = [
            sys.executable,
            "-c",
            "from weebill.cli import main; main()",
            *arguments,
            "--json",
        ]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["tiers"]

    table, scored = run("inspect", tiny_model[0]), run("evaluate", tiny_model[0], folder)
    assert len(table) > 3
    assert [t["accuracy"] for t in scored] == pytest.approx(
        [t["accuracy"] for t in table], abs=0.05
    )


@pytest.mark.parametrize("recipe", ["cnn-fc", "finetune"])
def test_the_other_recipes_learn_mirror_images_and_colours(recipe, tmp_path, monkeypatch):
    if recipe == "finetune":
        needs(finetune.DEFAULT_BACKBONE)
        monkeypatch.setattr(finetune, "SIDES", (160, 64))
    data = synthetic.arrays(TRAPS, 20, size=SIZE)
    path = weebill.fit(data, recipe=recipe, max_size="300KB").save(tmp_path / "traps.weebill")
    assert accuracy(path, TRAPS) >= 0.97
    assert path.stat().st_size <= 300_000


def test_classes_that_differ_only_in_brightness_are_learned(tmp_path):
    def shaded(first_seed):
        factors = {"dark": 0.65, "light": 1.0}
        pairs = [(name, seed) for name in factors for seed in range(first_seed, first_seed + 100)]
        discs = [synthetic.draw("red-disc", seed, SIZE) for _, seed in pairs]
        labels = [name for name, _ in pairs]
        images = map(ImageEnhance.Brightness, discs)
        return [
            np.asarray(i.enhance(factors[n])) for i, n in zip(images, labels, strict=True)
        ], labels

    path = weebill.fit(shaded(0), recipe="tiny", max_size="15KB").save(tmp_path / "shades.weebill")
    assert weebill.evaluate(path, shaded(1000)).accuracy >= 0.9


def test_frames_of_one_burst_do_not_inflate_the_reported_accuracy(tmp_path):
    """Labels are random per burst, so only a leak between the sides could beat chance."""
    random = np.random.default_rng(0)
    for burst in range(60):
        scene = np.kron(random.integers(20, 236, (4, 4, 3)), np.ones((8, 8, 1)))
        folder = tmp_path / "abc"[burst % 3]
        folder.mkdir(exist_ok=True)
        for frame in range(4):
            pixels = (scene + random.integers(-20, 20, scene.shape)).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"clip{burst}_{frame}.png")
    path = weebill.fit(tmp_path, recipe="tiny", max_size="30KB").save(tmp_path / "bursts.weebill")
    with weebill.load(path) as recognizer:
        assert recognizer.model.manifest.tiers[-1].accuracy < 0.7
    assert weebill.evaluate(path, tmp_path).accuracy > 0.85


@pytest.fixture
def brief(monkeypatch):
    """Three small classes, and a tiny recipe that hardly trains."""
    monkeypatch.setattr(tiny, "COURSE", replace(tiny.COURSE, epochs=3))
    return synthetic.arrays(count=10, size=(96, 24))


def test_an_interrupted_fit_gives_a_model_and_resumes_to_the_same_model(
    brief, monkeypatch, tmp_path
):
    monkeypatch.setenv("WEEBILL_CACHE", str(tmp_path))
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)

    class Interrupting(Progress):
        def track(self, items, description, total=None):
            for number, item in enumerate(items):
                if description == "Training" and number == 12:
                    raise KeyboardInterrupt
                yield item

    unbroken, notes = weebill.fit(brief, recipe="tiny"), Notes()
    unfinished = weebill.fit(brief, recipe="tiny", progress=Interrupting())
    assert unfinished.model.manifest.fingerprint != unbroken.model.manifest.fingerprint
    resumed = weebill.fit(brief, recipe="tiny", progress=notes)
    assert "Resuming" in notes.text
    assert resumed.model.manifest.fingerprint == unbroken.model.manifest.fingerprint
    assert not list(tmp_path.rglob("*.pt"))


def test_a_network_interrupted_before_its_compression_keeps_its_size(brief):
    class Interrupting(Progress):
        def track(self, items, description, total=None):
            if description == "Training":
                raise KeyboardInterrupt
            return items

    fitted = weebill.fit(brief, recipe="cnn-fc", max_size="60KB", progress=Interrupting())
    assert len(fitted.model.to_bytes()) <= 60_000


def test_a_diverged_fit_gives_no_model(brief, monkeypatch):
    monkeypatch.setattr(tiny, "COURSE", replace(tiny.COURSE, rate=1e30))
    with pytest.raises(TrainingError, match="diverged"):
        weebill.fit(brief, recipe="tiny")


def test_one_image_a_class_is_enough_to_fit(brief):
    fitted = weebill.fit(synthetic.arrays(count=1, size=SIZE), recipe="tiny")
    assert len(fitted.model.classes.names) == 3


@pytest.mark.parametrize(
    ("limit", "advice"),
    [
        ({"max_size": "2KB"}, r"--max-size [\d.]+KB"),
        ({"max_latency": "0.001ms"}, "--max-latency"),
        ({"max_memory": "1MB"}, "--max-memory"),
    ],
)
def test_an_unreachable_budget_is_refused_before_training(brief, monkeypatch, limit, advice):
    monkeypatch.setattr(learning, "train", None)
    with pytest.raises(BudgetError, match=advice):
        weebill.fit(brief, recipe="tiny", **limit)


def test_finetune_is_taught_when_time_allows(monkeypatch):
    needs(finetune.DEFAULT_BACKBONE)
    needs("vit_small_patch14_dinov2.lvd142m")
    monkeypatch.setattr(finetune, "SIDES", (160, 64))
    monkeypatch.setattr(finetune, "COURSE", replace(finetune.COURSE, epochs=0.5))
    losses, train = [], learning.train

    def recording(network, batches, loss, *arguments, **options):
        losses.append(type(loss).__name__)
        return train(network, batches, loss, *arguments, **options)

    monkeypatch.setattr(learning, "train", recording)
    weebill.fit(synthetic.arrays(count=5, size=SIZE), recipe="finetune", time="1h")
    assert losses == ["PatchLesson", "PatchLesson"]


def test_finetune_takes_the_larger_backbone_only_where_it_fits(monkeypatch):
    needs(finetune.DEFAULT_BACKBONE)
    needs(finetune.DETAIL_BACKBONE)
    monkeypatch.setattr(finetune, "COURSE", replace(finetune.COURSE, epochs=0.1))
    photos = synthetic.arrays(count=2, size=(200, 200))
    free, bound = (
        weebill.fit(photos, recipe="finetune", max_size=limit).model for limit in (None, "450KB")
    )
    assert len(free.to_bytes()) > 450_000 >= len(bound.to_bytes())
    assert len(free.manifest.exits) == len(bound.manifest.exits) == 2


def test_a_backbone_that_cannot_be_cut_is_named():
    name = "vit_small_patch14_dinov2.lvd142m"
    needs(name)
    with pytest.raises(TrainingError, match="--recipe pretrained"):
        weebill.fit(synthetic.arrays(count=3, size=SIZE), recipe="finetune", backbone=name)
