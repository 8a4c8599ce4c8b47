"""What a search has found so far: its candidates, the best model, and why others were refused."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from weebill.errors import BudgetError, TrainingError, UnavailableError, WeebillError
from weebill.fitting.assembly import Assembled, assemble
from weebill.fitting.budget import OverBudget, deflated_bytes
from weebill.fitting.candidate import GLANCED, STUDIED, Candidate, Entry, standard_error
from weebill.fitting.clock import Clock, OutOfTime
from weebill.fitting.costs import latency_ms
from weebill.fitting.job import Brief
from weebill.units import show_bytes

_CLOSE = 0.005  # a first look is this much too hopeful, as it takes the best of several settings
# With under this for each image, exits are fitted on the first look's sample alone.
_UNHURRIED_SECONDS = 0.01


@dataclass(frozen=True)
class Tried:
    """One candidate, for the report. Accuracies are held out."""

    name: str
    fate: str
    accuracy: float | None = None
    weight_bytes: int | None = None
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

    def enter(self, candidate: Candidate, fate: str) -> None:
        """Take a first look. Only the most promising keeps its features."""
        stages, classes = candidate.chain.stages, len(candidate.workshop.dataset.classes)
        latency = latency_ms(stages, candidate.preprocess, classes, self._brief.budget)
        name, promise = str(candidate.entry), candidate.promise
        self._clock.say(f"{name}, {fate}: {promise:.1%} held out")
        self._records[candidate] = Tried(name, fate, promise, deflated_bytes(stages), latency)
        self._waiting.append(candidate)
        self._waiting.sort(key=lambda each: (-each.promise, not each.entry.recipe.wins_ties))
        for runner_up in self._waiting[1:]:
            runner_up.release()

    def settle(self) -> None:
        """Fitting exits is the costly part, so it stops once no other candidate promises more."""
        while self._waiting:
            candidate = self._waiting[0]
            if self.best is None or candidate.promise - _CLOSE > self._bar(candidate):
                self.finish(candidate)
            self.withdraw([candidate])

    def withdraw(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            candidate.release()
            if candidate in self._waiting:
                self._waiting.remove(candidate)

    def finish(self, candidate: Candidate, images: int | None = None, doubt: float = 0) -> bool:
        """Whether it keeps the budget. It may trail by `doubt` standard errors and still lead."""
        started = time.monotonic()
        if images is None:
            needed = _UNHURRIED_SECONDS * min(len(candidate.workshop.dataset.labels), STUDIED)
            images = STUDIED if needed < self._clock.left() else GLANCED
        with self.attempt(candidate.entry):
            assembled = assemble(candidate, images, self._brief.budget)
            if candidate.entry.recipe.trains:
                self.assembly_seconds = max(self.assembly_seconds, time.monotonic() - started)
            self._note(candidate, assembled)
            accuracy = self._comparable(assembled, candidate)
            accuracy += doubt * standard_error(accuracy, assembled.first_fold)
            if accuracy > self._bar(candidate) or (doubt and accuracy == self._bar(candidate)):
                self.best, self._leader = assembled, candidate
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
        return -1 if self.best is None else self._comparable(self.best, candidate)

    @staticmethod
    def _comparable(assembled: Assembled, candidate: Candidate) -> float:
        """On the images that `candidate` is judged on."""
        trains = candidate.entry.recipe.trains
        return assembled.first_fold_accuracy if trains else assembled.accuracy

    def _note(self, candidate: Candidate, assembled: Assembled) -> None:
        tier, earlier = assembled.model.manifest.tiers[-1], self._records.get(candidate)
        self._records[candidate] = Tried(
            str(candidate.entry),
            f"{earlier.fate}, and fitted" if earlier else "fitted",
            tier.accuracy,
            tier.weight_bytes,
            tier.latency_ms,
            tier.code_bytes,
            tier.code_accuracy,
        )
        if self._contested:
            cost = f"{show_bytes(assembled.file_bytes)}, {tier.latency_ms:.2f} ms"
            self._clock.say(f"{candidate.entry}, fitted: {assembled.accuracy:.1%} held out, {cost}")
