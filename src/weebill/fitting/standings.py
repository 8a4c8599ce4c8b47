"""What a search has found so far: its candidates, the best model, and why others were refused."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from weebill.errors import BudgetError, TrainingError, UnavailableError, WeebillError
from weebill.fitting.assembly import Assembled, assemble
from weebill.fitting.budget import OverBudget
from weebill.fitting.candidate import GLANCED, STUDIED, Candidate, Entry, standard_error
from weebill.fitting.clock import Clock, OutOfTime
from weebill.fitting.costs import likely_file
from weebill.fitting.job import Brief
from weebill.units import show_bytes

_CLOSE = 0.005  # a first look is this much too hopeful, as it takes the best of several settings
# With under this for each image, exits are fitted on the first look's sample alone.
_UNHURRIED_SECONDS = 0.01
# Only a chain with a gist tells strange objects well, which held-out accuracy doesn't show. So it
# gives way only to a clearly better one: by two standard errors of their difference.
_CLEAR_ERRORS, _MOST_HEAD_START = 2 * math.sqrt(2), 0.08


@dataclass(frozen=True)
class Tried:
    """One candidate, for the report. Accuracies are held out."""

    name: str
    fate: str
    accuracy: float | None = None
    size: int | None = None  # of the file; before there is one, of a stand-in
    latency_ms: float | None = None
    code_bytes: int | None = None
    code_accuracy: float | None = None
    chosen: bool = False


class Standings:
    def __init__(self, brief: Brief, clock: Clock, contested: bool) -> None:
        """`contested` is false when the user named the recipe."""
        self._brief, self._clock, self._contested = brief, clock, contested
        self.best: Assembled | None = None
        self.assembly_seconds = 0.0  # the longest so far, after a training
        self._leader: Candidate | None = None
        self._waiting: list[Candidate] = []  # looked at, and not assembled
        self._records: dict[object, Tried] = {}
        self._failures: list[tuple[str, WeebillError]] = []

    @property
    def tried(self) -> list[Tried]:
        records = self._records.items()
        return [replace(tried, chosen=key is self._leader) for key, tried in records]

    @property
    def is_open(self) -> bool:
        """Whether held-out images could show a trained network to be better than the best."""
        best = self.best
        return best is None or (bool(best.held_out) and _merit(best, on_first_fold=False) < 1)

    @contextmanager
    def attempt(self, what: Entry | str) -> Iterator[None]:
        """One failure ends the search only if the user asked for that very thing."""
        try:
            yield
        except OutOfTime:
            raise
        except BudgetError as error:
            self._failures.append((str(what), error))
            self.rule_out(what, error.needs if isinstance(error, OverBudget) else str(error))
        except (UnavailableError, TrainingError) as error:
            is_asked = self._brief.backbone and isinstance(error, UnavailableError)
            if is_asked or not self._contested:
                raise
            is_known = any(str(error) == str(earlier) for _, earlier in self._failures)
            self._clock.warn(f"could not try {what}{' either' if is_known else f': {error}'}")
            self._failures.append((str(what), error))
            self.rule_out(what, "could not be tried")

    def rule_out(self, what: Entry | str, reason: str) -> None:
        self._records[what] = Tried(str(what), reason)

    def leave_out(self, what: Entry | str) -> None:
        self._clock.say(f"No time to try {what}")
        self.rule_out(what, "no time to try it")

    def enter(self, candidate: Candidate, fate: str) -> None:
        """Take a first look. Only the most promising keeps its features."""
        stages, classes = candidate.chain.stages, len(candidate.workshop.dataset.classes)
        size, latency, _ = likely_file(stages, candidate.preprocess, classes, self._brief.budget)
        name, promise = str(candidate.entry), candidate.promise
        known = promise if candidate.study(GLANCED).sample.folds else None
        self._clock.say(f"{name}, {fate}{_held_out(known)}")
        self._records[candidate] = Tried(name, fate, known, size, latency)
        self._waiting.append(candidate)
        self._waiting.sort(key=lambda each: (-_hope(each), not each.entry.recipe.wins_ties))
        for runner_up in self._waiting[1:]:
            runner_up.release()

    def settle(self) -> None:
        """Fitting exits is the costly part, so it stops once no other candidate promises more."""
        seconds = 0.0
        while self._waiting:
            candidate = self._waiting[0]
            if self.best is None or _hope(candidate) - _CLOSE > self._bar(candidate):
                if seconds > self._clock.left():  # an exit, once begun, can't be stopped
                    raise OutOfTime(self._clock.elapsed() + seconds)
                started = time.monotonic()
                self.finish(candidate)
                seconds = time.monotonic() - started
            self.withdraw([candidate])

    def withdraw(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            candidate.release()
            if candidate in self._waiting:
                self._waiting.remove(candidate)

    def finish(self, candidate: Candidate, images: int | None = None, doubt: bool = False) -> bool:
        """Whether it keeps the budget. With `doubt`, it may trail by a standard error and lead."""
        started = time.monotonic()
        if images is None:
            needed = _UNHURRIED_SECONDS * min(len(candidate.workshop.dataset.labels), STUDIED)
            images = STUDIED if needed < self._clock.left() else GLANCED
        with self.attempt(candidate.entry):
            assembled = assemble(candidate, images, self._brief.budget)
            if candidate.entry.recipe.trains:
                self.assembly_seconds = max(self.assembly_seconds, time.monotonic() - started)
            self._note(candidate, assembled)
            merit, bar = _merit(assembled, candidate.entry.recipe.trains), self._bar(candidate)
            if doubt and not (self.best and self.best.has_gist):
                merit += standard_error(merit, assembled.first_fold)
            if merit > bar or (doubt and merit == bar):
                self.best, self._leader = assembled, candidate
            elif doubt and self.best and self._leader and assembled.accuracy > self.best.accuracy:
                self._clock.say(
                    f"Keeping {self._leader.entry}: on the same images, the gap may be chance"
                    + ", and it tells strange objects better" * self.best.has_gist
                )
            return True
        return False

    def refusal(self) -> WeebillError:
        """The nearest miss."""

        def distance(failure: tuple[str, WeebillError]) -> tuple[bool, float]:
            error = failure[1]
            excess = error.excess if isinstance(error, OverBudget) else math.inf
            return not isinstance(error, BudgetError), excess

        name, error = min(self._failures, key=distance)
        if isinstance(error, OverBudget):
            return BudgetError(f"no model fits the budget: the nearest, {name}, {error}")
        return error

    def _bar(self, candidate: Candidate) -> float:
        """On the images that `candidate` is judged on."""
        return -1 if self.best is None else _merit(self.best, candidate.entry.recipe.trains)

    def _note(self, candidate: Candidate, assembled: Assembled) -> None:
        tier, earlier = assembled.model.manifest.tiers[-1], self._records.get(candidate)
        self._records[candidate] = Tried(
            str(candidate.entry),
            f"{earlier.fate}, and fitted" if earlier else "fitted",
            tier.accuracy,
            assembled.file_bytes,
            tier.latency_ms,
            tier.code_bytes,
            tier.code_accuracy,
        )
        if self._contested:
            cost = f"{show_bytes(assembled.file_bytes)}, {tier.latency_ms:.2f} ms"
            self._clock.say(f"{candidate.entry}, fitted{_held_out(tier.accuracy)}, {cost}")


def _held_out(accuracy: float | None) -> str:
    return "" if accuracy is None else f": {accuracy:.1%} held out"


def _hope(candidate: Candidate) -> float:
    return candidate.promise + _head_start(candidate.noise) * bool(candidate.chain.gist)


def _merit(assembled: Assembled, on_first_fold: bool) -> float:
    accuracy, images = assembled.accuracy, len(assembled.held_out)
    if on_first_fold:
        accuracy, images = assembled.first_fold_accuracy, assembled.first_fold
    merit = accuracy + _head_start(standard_error(accuracy, images)) * assembled.has_gist
    manifest = assembled.model.manifest
    if "uplink" in manifest.notes["budget"]:  # then answers from codes count as much as local ones
        merit -= (assembled.accuracy - (manifest.tiers[-1].code_accuracy or 0)) / 2
    return merit


def _head_start(noise: float) -> float:
    return min(_CLEAR_ERRORS * noise, _MOST_HEAD_START)
