"""The one matching rule, for the device, the server, evaluation and calibration.

An embedding's column 0 is its familiarity; the other columns give a direction.

    similarity  cosine of that direction with a class's prototype, on the columns at hand,
                blended with the class's nearest example where there is a gallery
    confidence  softmax of similarity / temperature
    fit         best similarity - strangeness * |familiarity - what is usual for that class|
    unknown     the fit is too low, or a blank image is similar enough, and more so than any class

The rule takes rows of queries, or one bare query: see `queries`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from weebill.errors import DataError
from weebill.model import queries
from weebill.model.arrays import Flags, Floats, Positions, unit
from weebill.model.classes import Classes
from weebill.model.manifest import Exit, Manifest, Thresholds
from weebill.model.queries import Each

NEIGHBOURS = 8  # examples that a gallery proposes for each query
TOP = 5


class Candidate(NamedTuple):
    label: str
    score: float  # calibrated probability, given that the image is of a known class


# From a pair, in half the time that the constructor takes.
_candidate = partial(tuple.__new__, Candidate)


@dataclass(slots=True)
class Answer:
    label: str | None  # None when unknown
    confidence: float  # that `label` is right; 0 when unknown
    top: list[Candidate]  # best first, also when unknown
    tier: int
    sure: bool = False  # enough to skip later stages, or the edge server
    local: bool = True  # False when an edge server answered
    fallback: bool = False  # the edge server should have answered, and could not in time

    def as_json(self) -> dict[str, object]:
        top = [{"label": label, "score": round(score, 6)} for label, score in self.top]
        confidence = round(self.confidence, 6)
        return {"label": self.label, "confidence": confidence, "tier": self.tier, "top": top}


class Neighbours(NamedTuple):
    """Each query's nearest examples, nearest first."""

    classes: Positions  # queries x examples
    similarities: Floats


class Scores(NamedTuple):
    similarities: Floats  # queries x classes
    best: Each
    best_similarity: Each
    deviation: Each  # of familiarity, from the best class's
    blank: Each


@dataclass(slots=True)
class Verdicts:
    best: Each
    similarities: Floats  # queries x classes
    odds: Floats  # against the best class
    confidence: Each
    known: Each
    sure: Each

    @property
    def probabilities(self) -> Floats:
        probabilities: Floats = (self.odds.T * self.confidence).T
        return probabilities


class Matcher:
    """The rule at one exit and one number of columns."""

    def __init__(self, classes: Classes, exit_number: int, exit_: Exit, columns: int) -> None:
        if not classes.names:
            raise DataError("the model has no classes left: enroll one, or fit again")
        self.names = classes.names
        sums = classes.sums[exit_number]
        # A blank of no direction never counts, and keeps the list from being empty.
        blanks = np.array([*exit_.blanks, [0] * (exit_.columns - 1)], float)
        directions = unit(
            np.vstack([sums[:, 1:columns], blanks[:, : columns - 1]], dtype=np.float32)
        )
        self.blank_bars = (np.linalg.norm(blanks, axis=1) / 127).astype(np.float32)
        self._bars: list[float] = self.blank_bars.tolist()
        self._rows, self.directions = directions, directions.T
        # Familiarity has mean 0 and deviation 1. Only a class that lies well away from that is
        # held to its own mean; else the least familiar class would let strangers in.
        means = (sums[:, 0] / classes.counts).astype(np.float32)
        self.familiarities = means**3 / (1 + means**2)
        self._example_weight = np.float32(exit_.example_weight)
        # Prototypes come from codes, which saturate here; so must what they are compared with.
        self.familiarity_range = tuple(map(float, exit_.quantizer.reach(0)))

    def scores(
        self,
        embeddings: Floats,
        neighbours: Neighbours | None = None,
        excluded: Flags | None = None,
    ) -> Scores:
        cosines = queries.products(queries.directions(embeddings), self._rows)
        count = len(self.names)
        similarities = cosines[..., :count]
        if neighbours is not None:
            similarities += self._example_weight * (self._nearest(neighbours) - similarities)
        if excluded is not None:
            np.copyto(similarities, -np.inf, where=excluded)
        best, best_similarity = queries.greatest(similarities)
        low, high = self.familiarity_range
        familiarity = queries.clipped_first(embeddings, low, high)
        deviation = abs(familiarity - queries.taken(self.familiarities, best))
        blank = queries.any_above(cosines[..., count:], self._bars, best_similarity)
        return Scores(similarities, best, best_similarity, deviation, blank)

    def _nearest(self, neighbours: Neighbours) -> Floats:
        """A class with no example among the neighbours counts as the farthest of them."""
        nearest: Floats = neighbours.similarities[:, -1:].repeat(len(self.names), axis=1)
        rows = np.arange(len(nearest))[:, None]
        np.maximum.at(nearest, (rows, neighbours.classes), neighbours.similarities)
        return nearest


def fits(scores: Scores, strangeness: float) -> Each:
    return scores.best_similarity - strangeness * scores.deviation


def judge(scores: Scores, thresholds: Thresholds) -> Verdicts:
    similarities, best, best_similarity, _, blank = scores
    temperature, strangeness, known_fit, sure_fit, sure_confidence = thresholds
    odds = np.exp((similarities.T - best_similarity) / temperature).T
    confidence = 1 / queries.totals(odds)
    fit = fits(scores, strangeness)
    known = (fit >= known_fit) & (blank ^ True)  # `not`, for an array and a bool alike
    sure = known & (fit >= sure_fit) & (confidence >= sure_confidence)
    return Verdicts(best, similarities, odds, confidence, known, sure)


def ranked(verdicts: Verdicts, top: int) -> tuple[Positions, Floats]:
    """The `top` likeliest classes of each query, best first, and their probabilities."""
    # By similarity, since the odds of a far class can round to those of an excluded one.
    order, _ = queries.take_greatest(verdicts.similarities.copy(), top)
    odds = verdicts.odds[np.arange(len(order))[:, None], order]
    return order, odds * verdicts.confidence[:, None]


def ranked_bare(verdict: Verdicts, top: int) -> tuple[list[int], list[float]]:
    """`ranked`, for the verdict on a bare query."""
    order, odds = queries.greatest_places(verdict.similarities, top), verdict.odds
    return order, [odds.item(place) * verdict.confidence for place in order]


def answers(verdicts: Verdicts, names: Sequence[str], tier: int, top: int) -> list[Answer]:
    order, probabilities = ranked(verdicts, top)
    labels = map(names.__getitem__, order.ravel().tolist())
    candidates = list(map(_candidate, zip(labels, probabilities.ravel().tolist(), strict=True)))
    top, flags = order.shape[1], zip(verdicts.known.tolist(), verdicts.sure.tolist(), strict=True)
    return [
        _answer(candidates[row * top : (row + 1) * top], tier, known, sure)
        for row, (known, sure) in enumerate(flags)
    ]


def answer(verdict: Verdicts, names: Sequence[str], tier: int, top: int) -> Answer:
    """`answers`, for the verdict on a bare query."""
    order, probabilities = ranked_bare(verdict, top)
    candidates = [_candidate((names[place], probabilities[n])) for n, place in enumerate(order)]
    return _answer(candidates, tier, verdict.known, verdict.sure)


def _answer(candidates: list[Candidate], tier: int, known: bool, sure: bool) -> Answer:
    label, confidence = candidates[0] if known else (None, 0.0)
    return Answer(label, confidence, candidates, tier, sure)


class Rules:
    """A model's matchers, made when first needed. Replace it whole when the classes change."""

    def __init__(self, manifest: Manifest, classes: Classes) -> None:
        self.manifest, self.classes = manifest, classes
        self._positions = {name: number for number, name in enumerate(classes.names)}
        self._matchers: dict[tuple[int, int], Matcher] = {}
        self._tier_rules: dict[int, tuple[Matcher, Thresholds]] = {}
        self._code_thresholds: dict[tuple[int, int, bool], Thresholds] = {}
        self._last_shortlist: tuple[frozenset[str], Flags, int] | None = None

    def judge_tier(self, tier: int, embeddings: Floats, excluded: Flags | None = None) -> Verdicts:
        if (rule := self._tier_rules.get(tier)) is None:
            entry = self.manifest.tiers[tier]
            rule = self._tier_rules[tier] = (
                self._matcher(entry.exit, entry.columns),
                entry.thresholds,
            )
        return judge(rule[0].scores(embeddings, None, excluded), rule[1])

    def judge_codes(
        self,
        exit_number: int,
        length: int,
        decoded: Floats,
        neighbours: Neighbours | None = None,
        excluded: Flags | None = None,
    ) -> Verdicts:
        """`decoded` holds codes of `length` bytes. `neighbours` come from a gallery, if any."""
        key = exit_number, length, neighbours is not None
        if key not in self._code_thresholds:
            self._code_thresholds[key] = self.manifest.exits[exit_number].thresholds(*key[1:])
        scores = self._matcher(exit_number, decoded.shape[-1]).scores(decoded, neighbours, excluded)
        return judge(scores, self._code_thresholds[key])

    def positions(self, labels: Iterable[str]) -> Positions:
        """Among the classes; -1 for a label that is none of them."""
        return np.array([self._positions.get(label, -1) for label in labels], np.intp)

    def can_weigh_examples(self, labels: Collection[str]) -> bool:
        """Given a gallery's labels. A class with no example would lose to any with neighbours."""
        return bool(labels) and self._positions.keys() == set(labels)

    def tier_of_code(self, exit_number: int, length: int) -> int:
        """The smallest tier that could have made such a code."""
        for number, tier in enumerate(self.manifest.tiers):
            if tier.exit == exit_number:
                found = number
                if tier.code_bytes >= length:
                    break
        return found

    def shortlist(self, classes: frozenset[str] | None, top: int) -> tuple[Flags | None, int]:
        """Which classes to leave out, and how many candidates there can be.

        Names that the model lacks are passed over: a device that is offline can't tell a mistake
        from a class that the server has gained, and must answer as the server would.
        """
        if top < 1:
            raise DataError(f"top is {top}; it must be at least 1")
        if classes is None:
            return None, top
        last = self._last_shortlist
        if last is None or (last[0] is not classes and last[0] != classes):
            last = self._last_shortlist = classes, *self._excluded(classes)
        return last[1], min(top, last[2])

    def _excluded(self, classes: frozenset[str]) -> tuple[Flags, int]:
        if not classes:
            raise DataError("the shortlist is empty: name a class, or pass None for all")
        positions = [self._positions[name] for name in classes if name in self._positions]
        if not positions:
            others = ", nor any other of the shortlist" * (len(classes) > 1)
            raise DataError(f"the model has no class {min(classes)!r}{others}: enroll it first")
        excluded = np.ones(len(self._positions), bool)
        excluded[positions] = False
        return excluded, len(positions)

    def _matcher(self, exit_number: int, columns: int) -> Matcher:
        key = exit_number, columns
        if key not in self._matchers:
            exit_ = self.manifest.exits[exit_number]
            self._matchers[key] = Matcher(self.classes, exit_number, exit_, columns)
        return self._matchers[key]
