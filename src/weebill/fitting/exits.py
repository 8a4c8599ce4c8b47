"""One exit, whole: its projection, its nested tiers and all of its thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.cluster import KMeans

from weebill.fitting.calibration import Outcome, calibrate
from weebill.fitting.heads import LONGEST_SENT, Head, HeadPlan, fit_head
from weebill.fitting.trials import Trial, outcome
from weebill.methods.dfe_tuning import Folds
from weebill.methods.scatters import class_means
from weebill.model.arrays import Floats, Positions, unit
from weebill.model.manifest import Exit, Ladder, Tier
from weebill.model.projection import Projection
from weebill.progress import SILENT, Progress

_EXAMPLE_WEIGHTS = (0.0, 0.5, 1.0)
_WORTHWHILE = 0.003  # accuracy that pays for searching the gallery
_MOST_STOLEN = 0.004  # share of held-out images that one blank may turn into unknowns
_LOWEST_BAR = 0.4
_STRANGER_KINDS = 8


@dataclass(frozen=True)
class ExitFeatures:
    """Rows: the images of classes, and then those of no class."""

    final: Floats
    trial: Floats  # from stages that never learned from the held-out images
    blanks: Floats


@dataclass(frozen=True)
class FittedExit:
    exit: Exit
    tiers: list[Tier]
    blocks: list[bytes]  # each tier's new columns
    projection: Projection  # as the blocks give it back
    outcome: Outcome | None  # with all columns


def fit_exit(
    number: int,
    features: ExitFeatures,
    labels: Positions,
    names: Sequence[str],
    folds: Folds,
    plan: HeadPlan,
    code_lengths: Sequence[int],
    uplink: int | None,
    progress: Progress = SILENT,
) -> FittedExit:
    """There is a tier for each of `code_lengths`, with the columns which that code needs."""
    known = features.final[: len(labels)]
    head = fit_head(known, labels, plan)
    strangers = features.trial[len(labels) :]
    trials = [
        Trial(features.trial, labels, fold, plan, names, strangers)
        for fold in progress.track(folds, "Fitting exits")
    ]
    longest = head.quantizer.longest
    lengths = [min(length, longest) for length in code_lengths]
    by_columns = {head.quantizer.columns(length): length for length in lengths[:-1]}
    by_columns[plan.columns] = lengths[-1]
    by_columns = {columns: min(n, uplink or n) for columns, n in by_columns.items()}
    blanks = _blanks(features, len(labels), head, trials, list(by_columns))
    weight = _example_weight(trials, by_columns[plan.columns])

    tiers, blocks = [], []
    parts: list[Projection] = []
    for columns, length in progress.track(by_columns.items(), "Scoring tiers"):
        local = outcome(trials, partial(Trial.on_device, columns=columns))
        coded = outcome(trials, partial(Trial.from_code, length=length, example_weight=weight))
        tier = Tier(number, columns, length, calibrate(local))
        tiers.append(replace(tier, accuracy=_accuracy(local), code_accuracy=_accuracy(coded)))
        new = slice(sum(len(part) for part in parts), columns)
        block = Projection(head.projection.weights[new], head.projection.offsets[new])
        blocks.append(block.to_bytes(known.mean(axis=0)))
        parts.append(Projection.from_bytes(blocks[-1], len(block), known.shape[1]))

    rungs = sorted({1, 2, 4, 8, 16, LONGEST_SENT, *by_columns.values()})
    rungs = [length for length in rungs if length <= by_columns[plan.columns]]
    code_thresholds = _ladder(trials, rungs, 0, progress)
    gallery_thresholds = _ladder(trials, rungs, weight, progress) if weight else code_thresholds
    exit_ = Exit(
        known.shape[1], head.quantizer, blanks, weight, code_thresholds, gallery_thresholds
    )
    return FittedExit(exit_, tiers, blocks, Projection.join(parts), local)


def _accuracy(result: Outcome | None) -> float | None:
    return None if result is None else round(float(result.hits.mean()), 4)


def _example_weight(trials: Sequence[Trial], length: int) -> float:
    """Prototypes alone, unless examples are measurably better: they cost a search."""

    def merit(weight: float) -> float:
        result = outcome(trials, partial(Trial.from_code, length=length, example_weight=weight))
        return (_accuracy(result) or 0) - 2 * _WORTHWHILE * weight

    return max(_EXAMPLE_WEIGHTS, key=merit)


def _ladder(
    trials: Sequence[Trial], lengths: Sequence[int], weight: float, progress: Progress
) -> Ladder:
    scorers = (
        partial(Trial.from_code, length=n, example_weight=weight)
        for n in progress.track(lengths, "Scoring codes")
    )
    return tuple(zip(lengths, (calibrate(outcome(trials, s)) for s in scorers), strict=True))


def _blanks(
    features: ExitFeatures, known: int, head: Head, trials: Sequence[Trial], columns: Sequence[int]
) -> tuple[tuple[int, ...], ...]:
    """Blank frames, and kinds of the examples of no class, with bars that spare real images."""
    candidates = features.blanks
    if len(strangers := features.final[known:]):
        points = unit(head.projection(strangers)[:, 1:])
        kinds = min(_STRANGER_KINDS, len(np.unique(points.round(3), axis=0)))
        clusters = KMeans(kinds, n_init=1, random_state=0).fit_predict(points)
        candidates = np.vstack([class_means(strangers, clusters), candidates], dtype=np.float32)
    bars = np.full(len(candidates), _LOWEST_BAR)
    for count in columns if trials else ():
        likeness = np.vstack([trial.blank_likeness(candidates, count) for trial in trials])
        bars = np.maximum(
            bars, np.quantile(likeness, 1 - _MOST_STOLEN, axis=0, method="higher") + 0.01
        )
    for trial in trials:
        trial.dismiss(candidates, bars)
    kept: list[Floats] = []
    for bar, direction in zip(bars, unit(head.projection(candidates)[:, 1:]), strict=True):
        if bar < 1 and direction.any() and all(direction @ unit(other) < 0.97 for other in kept):
            kept.append(bar * direction)
    return tuple(tuple(np.rint(127 * blank).astype(int).tolist()) for blank in kept)
