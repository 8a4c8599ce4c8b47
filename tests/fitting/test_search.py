"""The search, run on recipes that take no time and whose worth is known."""

import re
import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

import weebill
from tests.synthetic import COLOURS, arrays
from weebill.errors import BudgetError, DataError, TrainingError
from weebill.fitting import candidate, clock, dataset, race, recipes, search, standings
from weebill.fitting.budget import OverBudget
from weebill.fitting.dataset import Dataset
from weebill.fitting.held_out import HeldOut
from weebill.fitting.job import Chain, Plan, Recipe, Teacher, Unfinished
from weebill.images import Preprocess
from weebill.methods.graphs import Graph
from weebill.model.description import describe
from weebill.progress import Progress
from weebill.units import parse_bytes, parse_milliseconds

generator = np.random.default_rng(0)
LABELS = np.arange(400) % 2
# Red tells the class well, green poorly, and blue not at all.
SHADES = 100 + LABELS[:, None] * [40, 12, 0] + generator.normal(0, 10, (400, 3))
DATA = np.uint8(SHADES[:, None, None] + generator.normal(0, 3, (400, 4, 4, 3))), LABELS


def seeing(channel):
    graph = Graph(4, 4)
    return Chain([graph.finish(graph.mix(graph.planes(), np.eye(3)[channel]), 16)])


def enter(monkeypatch, teacher=None, **channels):
    """Each plan sees one channel. Returns the list of runs: name, seconds given, and job."""
    runs = []

    def build(name, channel, job):
        runs.append((name, job.deadline and job.deadline - time.monotonic(), job))
        if isinstance(channel, BaseException):
            raise channel
        return seeing(channel)

    def recipe(name):
        each = channels[name] if isinstance(channels[name], list) else [channels[name]]
        plans = [Plan(Preprocess(4, 4), partial(build, name, c), str(c)) for c in each]
        return Recipe(lambda brief: plans, name != "frozen", teacher)

    monkeypatch.setattr(recipes, "choose", lambda _: {n: partial(recipe, n) for n in channels})
    return runs


def winner(**options):
    return weebill.fit(DATA, **options).model.manifest.notes["recipe"]


def advice(refusal):
    """As options of `fit`."""
    pairs = re.findall(r"--([a-z-]+) (\S+)", str(refusal.value))
    return {name.replace("-", "_"): value for name, value in pairs}


def test_the_hopeless_stop_early_and_the_best_gets_the_rest(monkeypatch):
    runs = enter(monkeypatch, frozen=1, poor=2, good=0)
    assert winner(time="1h") == "good"
    assert [name for name, *_ in runs] == ["frozen", "poor", "good", "good"]
    assert runs[1][1] < 200
    assert 3000 < runs[-1][1] < 3600


def test_decoding_takes_nothing_from_a_round(monkeypatch):
    runs, pixels, now = enter(monkeypatch, poor=2, good=0), Dataset.pixels, time.monotonic
    spent = []

    def slowly(*arguments):
        spent.append(60)
        return pixels(*arguments)

    monkeypatch.setattr(Dataset, "pixels", slowly)
    monkeypatch.setattr(time, "monotonic", lambda: now() + sum(spent))
    winner(time="1h")
    assert [seconds for _, seconds, _ in runs[:2]] == pytest.approx([88, 88], abs=15)


def test_the_plans_of_one_recipe_race_and_all_are_reported(monkeypatch, tmp_path):
    enter(monkeypatch, frozen=1, tuned=[2, 0])
    fitted = weebill.fit(DATA, time="1h")
    assert [tried.name for tried in fitted.tried if tried.chosen] == ["tuned (0, 4 x 4)"]
    fitted.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f"{name}, 4 x 4)" in page for name in ("frozen (1", "tuned (2", "tuned (0"))


def test_with_no_time_given_it_says_how_long_and_trains_within_that(monkeypatch, caplog):
    runs = enter(monkeypatch, frozen=1, good=0)
    monkeypatch.setattr(search, "usual_seconds", lambda images: 10 * images)
    with caplog.at_level("INFO", "weebill"):
        assert winner() == "good"
    assert "about 4000 s" in caplog.messages[0]
    assert 3500 < runs[-1][1] < 4000


def test_a_teacher_is_asked_once_for_all_plans(monkeypatch):
    shown = []

    def describe(pixels):
        shown.append(len(pixels))
        return np.float32(pixels[:, 0, 0])

    runs = enter(monkeypatch, lambda sketch: Teacher(Preprocess(4, 4), describe), tuned=[2, 0])
    winner(time="1h")
    assert sum(shown) == len(LABELS)
    assert len(runs) == 3
    assert all((job.hints == job.pixels[:, 0, 0]).all() for *_, job in runs)


def test_of_equals_the_pretrained_network_wins(shared_nested_model, photos):
    fitted = weebill.fit(photos)
    assert [tried.accuracy for tried in fitted.tried].count(1) > 1
    assert fitted.model.manifest.fingerprint == describe(shared_nested_model)["fingerprint"]


@pytest.mark.parametrize(
    ("gist", "noise", "kept"), [(0, 0.1, "tuned"), (4, 0.1, "frozen"), (4, 1, "tuned")]
)
def test_a_chain_that_tells_strangers_gives_way_only_to_a_clearly_better_one(
    monkeypatch, gist, noise, kept
):
    """The frozen chain sees less red, and blue blurs its view a little or a lot."""

    def recipe(weights, gist, trains):
        graph = Graph(4, 4)
        chain = Chain([graph.finish(graph.mix(graph.planes(), weights), 16)], gist=gist)
        return Recipe(lambda brief: [Plan(Preprocess(4, 4), lambda job: chain)], trains)

    chosen = {
        "frozen": partial(recipe, [0.3, 1, noise], gist, trains=False),
        "tuned": partial(recipe, [0.4, 1, 0], 0, trains=True),
    }
    monkeypatch.setattr(recipes, "choose", lambda _: chosen)
    assert winner(time="1h") == kept


def test_training_that_does_worse_is_not_kept(monkeypatch):
    enter(monkeypatch, frozen=0, poor=2)
    assert winner(time="1h") == "frozen"


@pytest.mark.parametrize(
    ("failure", "kept"),
    [
        (KeyboardInterrupt(), "frozen"),
        (TrainingError("diverged"), "frozen"),
        (MemoryError(), "frozen"),
        (Unfinished(seeing(2)), "frozen"),
        (Unfinished(seeing(0)), "failing"),
    ],
)
def test_an_interruption_or_a_divergence_leaves_the_best_so_far(monkeypatch, caplog, failure, kept):
    enter(monkeypatch, frozen=1, failing=failure)
    assert winner(time="1h") == kept
    assert len(caplog.messages) == 1


def test_an_interrupted_fit_leaves_an_earlier_model_alone(monkeypatch, tmp_path):
    enter(monkeypatch, frozen=1, failing=KeyboardInterrupt())
    (tmp_path / "m.weebill").write_bytes(b"earlier")
    assert weebill.fit(DATA, time="1h").save(tmp_path / "m.weebill").name == "m-interrupted.weebill"
    assert (tmp_path / "m.weebill").read_bytes() == b"earlier"


def test_an_interruption_after_the_training_keeps_it(monkeypatch):
    runs, interruptions = enter(monkeypatch, frozen=1, good=0), [KeyboardInterrupt()]

    class Interrupting(Progress):
        def track(self, items, description, total=None):
            if description == "Fitting exits" and runs[-1][0] == "good" and interruptions:
                raise interruptions.pop()
            return items

    assert winner(time="1h", progress=Interrupting()) == "good"
    assert not interruptions


def test_a_teacher_that_is_slow_to_come_is_not_waited_for(monkeypatch):
    arrival = threading.Event()
    monkeypatch.setattr(race, "_TEACHER_SHARE", 1e-5)
    runs = enter(monkeypatch, lambda sketch: arrival.wait(), tuned=0)
    assert winner(time="1h") == "tuned"
    arrival.set()
    assert runs[-1][2].hints is None


def test_time_is_kept_for_decoding_again_after_the_training(monkeypatch):
    """Each decoding takes a quarter of a second, and no pixels are held."""
    now, scan, spent = time.monotonic, dataset.scan, [0]

    def slow_scan(*arguments, **options):
        for seen in scan(*arguments, **options):
            spent[0] += 0.25
            yield seen

    def train(job):
        spent[0] += job.deadline - time.monotonic()
        return replace(seeing(0), trial_stages=seeing(0).stages)

    monkeypatch.setattr(time, "monotonic", lambda: now() + spent[0])
    monkeypatch.setattr(dataset, "scan", slow_scan)
    monkeypatch.setattr(dataset, "_HELD_BYTES", 0)
    started = time.monotonic()
    weebill.fit(DATA, recipe=Recipe(lambda brief: [Plan(Preprocess(4, 4), train)]), time="1h")
    assert 3400 < time.monotonic() - started < 3600


def test_a_plan_that_turns_out_too_costly_gives_way_to_the_next(monkeypatch):
    def build(job):
        if job.preprocess.width > 4:
            raise OverBudget("needs a little more")
        return seeing(0)

    plans = [Plan(Preprocess(side, side), build) for side in (8, 4, 2)]
    fitted = weebill.fit(DATA, recipe=Recipe(lambda brief: plans, trains=False))
    assert fitted.model.manifest.preprocess.width == 4


def test_a_training_that_there_is_no_time_for_is_named(monkeypatch):
    enter(monkeypatch, frozen=1, good=0)
    monkeypatch.setattr(race, "_SHORTEST_RUN", 4000)
    assert weebill.fit(DATA, time="1h").tried[-1].fate == "no time to try it"


def test_a_refit_keeps_room_for_enrolled_classes(tmp_path):
    path = weebill.fit(arrays(), recipe="pixels", max_size="8KB").save(tmp_path / "m.weebill")
    limit = path.stat().st_size + 150
    for label in (
        f"{colour}-{shape}" for colour in COLOURS for shape in ("left", "right", "cross")
    ):
        weebill.enroll(path, label, arrays([label], 2)[0])
    weebill.fit(arrays(), recipe="pixels", max_size=limit, replaces=path).save(path)
    assert len(describe(path)["classes"]) == 15
    assert path.stat().st_size <= limit


def test_validation_images_that_copy_training_images_are_not_held_out(tmp_path, caplog):
    """Labels are arbitrary, so only the copies could beat chance."""
    random = np.random.default_rng(0)
    for number in range(60):
        scene = np.kron(random.integers(20, 236, (4, 4, 3)), np.ones((8, 8, 1)))
        for split in ("train", "val"):
            (folder := tmp_path / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            pixels = np.uint8(scene + random.integers(-2, 3, scene.shape))
            Image.fromarray(pixels).save(folder / f"{random.integers(2**60):x}x.png")
    assert weebill.fit(tmp_path, recipe="pixels").model.manifest.tiers[-1].accuracy < 0.75
    assert "60 validation images" in caplog.text


def test_a_backbone_is_refused_where_it_would_be_ignored():
    with pytest.raises(DataError, match="pretrained or finetune"):
        weebill.fit(DATA, recipe="pixels", backbone="resnet18")


class Stalling(Progress):
    """The time runs out as the given step begins for the given time."""

    def __init__(self, monkeypatch, step, times=1):
        self.monkeypatch, self.step, self.times = monkeypatch, step, times

    def track(self, items, description, total=None):
        self.times -= description == self.step
        if self.times == 0:
            self.monkeypatch.setattr(clock.Clock, "left", lambda self: -1)
        return items


def test_when_the_time_runs_out_the_best_so_far_is_kept(monkeypatch):
    enter(monkeypatch, frozen=1, good=0)
    assert winner(time="1h", progress=Stalling(monkeypatch, "Describing", 3)) == "frozen"


def test_a_time_too_short_for_any_model_is_refused_with_one_that_works(monkeypatch):
    enter(monkeypatch, frozen=1)
    with pytest.raises(BudgetError, match="time ran out") as refusal:
        winner(time="0.01s")
    assert list(advice(refusal)) == ["time"]
    assert parse_milliseconds(advice(refusal)["time"]) >= 10_000


def test_a_slower_device_tightens_the_latency_and_the_advice_is_in_its_terms(monkeypatch):
    enter(monkeypatch, frozen=0)
    with pytest.raises(BudgetError, match="--max-latency") as refusal:
        winner(max_latency="1s", slowdown=1e6)
    assert parse_milliseconds(advice(refusal)["max_latency"]) > 1000


def test_a_refusal_names_every_limit_that_binds_and_no_other(monkeypatch, tmp_path):
    for name in ("pretrained", "finetune", "tiny"):
        monkeypatch.delitem(recipes.RECIPES, name)
    with pytest.raises(BudgetError) as refusal:
        weebill.fit(arrays(), max_size="500B", max_latency="1us", max_memory="1GB")
    limits = advice(refusal)
    assert list(limits) == ["max_size", "max_latency"]
    path = weebill.fit(arrays(), max_size=limits["max_size"]).save(tmp_path / "m.weebill")
    assert 0.7 < describe(path)["file_bytes"] / parse_bytes(limits["max_size"]) <= 1


def test_images_beyond_the_sample_still_reach_the_gallery_and_the_prototypes(monkeypatch, tmp_path):
    enter(monkeypatch, frozen=0)
    for module in (candidate, standings):
        monkeypatch.setattr(module, "GLANCED", 60)
    monkeypatch.setattr(standings, "STUDIED", 100)
    path = weebill.fit(DATA).save(tmp_path / "m.weebill")
    with weebill.load(path) as recognizer:
        assert recognizer.model.classes.counts.tolist() == [200, 200]
        # Prototypes point apart only if each code went with its own image.
        np.testing.assert_allclose(*recognizer.model.classes.sums[0][:, 2] * [1, -1], rtol=0.1)
        assert np.abs(recognizer.model.classes.sums[0][:, 2]).min() > 70
    assert weebill.evaluate(path, DATA).accuracy > 0.95


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_keeps_groups_apart_and_every_class_in_training(seed):
    random = np.random.default_rng(seed)
    labels = np.sort(np.append(np.arange(30), random.geometric(0.25, 2000).clip(max=29)))
    groups = labels * 1000 + random.integers(0, 20, len(labels))
    held_out = HeldOut(labels, groups, np.zeros(len(labels), bool), len(labels) + 7)
    rows, sampled, folds, _ = held_out.sample(200, once=False)
    assert len(rows) < 600
    assert rows[len(sampled) :].tolist() == list(range(len(labels), len(labels) + 7))
    assert len(folds) == 5
    for train, test in folds:
        assert len(set(sampled[train])) == 30
        assert not set(groups[rows[train]]) & set(groups[rows[test]])
