"""What stages would cost as a model, measured before any time goes into fitting them."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from weebill.device.measuring import median_ms
from weebill.fitting.budget import (
    FEWEST_COLUMNS,
    Budget,
    Cost,
    deflated_bytes,
    plan_columns,
)
from weebill.fitting.exits import ExitFeatures, fit_exit
from weebill.fitting.features import Describer
from weebill.fitting.heads import LONGEST_SENT, HeadPlan
from weebill.fitting.job import Brief, Chain, Job, Plan
from weebill.fitting.packaging import Package, measured
from weebill.images import Preprocess
from weebill.model.file import Model
from weebill.model.matching import Rules
from weebill.model.tiers import load_tier

# Timings wander, and a plan must leave room for the check of the finished file.
_LATENCY_MARGIN, _MEMORY_MARGIN = 1.06, 1.1
_TIMED_SECONDS, _READINGS = 0.02, 3  # the first is often high, from cold caches


def forecast(stages: Sequence[bytes], preprocess: Preprocess, classes: int, budget: Budget) -> Cost:
    """Latency and, if it is limited, memory: both with a margin."""
    _, latency, memory = bare_cost(stages, preprocess, classes, budget)
    return Cost(0, _LATENCY_MARGIN * latency, round(_MEMORY_MARGIN * memory))


def bare_cost(
    stages: Sequence[bytes], preprocess: Preprocess, classes: int, budget: Budget
) -> Cost:
    """The stages' own size, and `forecast` with no margin."""
    model = _stand_in(stages, preprocess, classes, budget)
    memory = measured(model).manifest.tiers[-1].memory_bytes if budget.memory else 0
    return Cost(deflated_bytes(stages), _timed(model), memory)


def likely_file(
    stages: Sequence[bytes], preprocess: Preprocess, classes: int, budget: Budget
) -> Cost:
    """The size and latency of a whole model with these stages."""
    model = _stand_in(stages, preprocess, classes, budget)
    return Cost(len(model.to_bytes()), _timed(model))


def inputs_that_fit(
    inputs: Sequence[Preprocess],
    stages_at: Callable[[Preprocess], Sequence[bytes]],
    classes: int,
    budget: Budget,
) -> Sequence[Preprocess]:
    """Of `inputs`, which run from the largest down, those that keep latency and memory."""

    @cache
    def fits(preprocess: Preprocess) -> bool:
        # Memory takes a new process to measure, so latency has the first word.
        limits = [replace(budget, memory=None)] * bool(budget.latency_ms)
        limits += [replace(budget, latency_ms=None)] * bool(budget.memory)
        return not any(
            each.refusal(forecast(stages_at(preprocess), preprocess, classes, each))
            for each in limits
        )

    if fits(inputs[0]):
        return inputs
    if not fits(inputs[-1]):
        return []
    return inputs[bisect_left(inputs, True, lo=1, key=fits) :]


def untrained_plans(
    inputs: Sequence[Preprocess],
    stages_at: Callable[[Preprocess], Sequence[bytes]],
    build: Callable[[Job], Chain],
    brief: Brief,
) -> list[Plan]:
    """One for each input that fits or else the smallest, whose file then shows what would."""
    fitting = inputs_that_fit(inputs, stages_at, brief.sketch.classes, brief.budget)
    return [Plan(size, build) for size in fitting or inputs[-1:]]


def feature_widths(stages: Sequence[bytes], preprocess: Preprocess) -> list[int]:
    frame = np.zeros((1, preprocess.height, preprocess.width, 3), np.uint8)
    return [features.shape[1] for features in Describer(stages)(frame)]


def _stand_in(
    stages: Sequence[bytes], preprocess: Preprocess, classes: int, budget: Budget
) -> Model:
    """A real model of random classes: matching takes as long as small stages do."""
    widths = feature_widths(stages, preprocess)
    room = (budget.size or np.inf) - deflated_bytes(stages)
    columns = plan_columns(widths, classes, False, room, max(widths))
    labels, names = np.arange(2 * classes) % classes, [*map(str, range(classes))]
    generator = np.random.default_rng(0)
    features = [generator.standard_normal((len(labels), width), np.float32) for width in widths]
    exits = []
    for number, each in enumerate(features):
        plan = HeadPlan(columns[number] if columns else FEWEST_COLUMNS, 0, None)
        given = ExitFeatures(each, each, each[:1])
        exits.append(fit_exit(number, given, labels, names, [], plan, [LONGEST_SENT], None))
    package = Package(preprocess, stages, exits, {})
    return package.model("a stand-in", [names[label] for label in labels], package.codes(features))


def _timed(model: Model) -> float:
    tier = load_tier(model, len(model.manifest.tiers) - 1)
    rules = Rules(model.manifest, model.classes)
    return min(median_ms(tier, rules, _TIMED_SECONDS) for _ in range(_READINGS))
