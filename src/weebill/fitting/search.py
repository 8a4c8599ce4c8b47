"""The search for the best model that keeps a budget.

Each recipe makes plans, by measuring what they would cost. Those that need no training are
tried first, so that there soon is a model. The others then race for the time that is left.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from weebill.fitting.assembly import Assembled
from weebill.fitting.candidate import GLANCED, Candidate, Entry, Workshop
from weebill.fitting.clock import Clock, OutOfTime
from weebill.fitting.costs import bare_cost
from weebill.fitting.dataset import Dataset
from weebill.fitting.job import Brief, Chain, Recipe
from weebill.fitting.race import FITTING_SECONDS_A_CLASS, Race, job_for
from weebill.fitting.standings import Standings, Tried
from weebill.fitting.workers import Workers
from weebill.images import Preprocess

_PLANNING_SHARE = 0.35  # of the time to spare; importing PyTorch alone takes seconds
_ALWAYS_PLANNED = 2  # the first recipes load at once, and hold the cheapest model that there is
_SECONDS_FOR_RIVAL_PLANS, _MOST_PLANS = 400, 3  # of one recipe
_FITTED_ON = 3000  # images, for a recipe that trains no stage
_LOOK_SECONDS, _LOOK_SECONDS_AN_IMAGE, _CODING_SECONDS = 2, 0.0007, 0.0002  # beyond the stages
_SAVING_SECONDS, _SAVING_SECONDS_AN_IMAGE = 1.5, 0.0001


class Found(NamedTuple):
    best: Assembled
    tried: list[Tried]
    interrupted: bool


def usual_seconds(images: int) -> int:
    """What a search takes when it is given no time: a minute for 500 images, ten for 50,000."""
    return 10 * max(3, round(0.27 * math.sqrt(images)))


class Search:
    def __init__(
        self,
        recipes: Mapping[str, Callable[[], Recipe]],
        brief: Brief,
        clock: Clock,
        workers: Workers,
    ) -> None:
        """Makes the plans, so that one pass over the images can serve them all."""
        self._brief, self._clock, self._workers = brief, clock, workers
        self._standings = Standings(brief, clock, contested=len(recipes) > 1)
        self._seconds, images = brief.budget.seconds, brief.sketch.images
        if self._seconds:
            saving = _SAVING_SECONDS + _SAVING_SECONDS_AN_IMAGE * images
            clock.end = clock.started + 0.99 * self._seconds - saving
        elif len(recipes) > 1:
            self._seconds = usual_seconds(images)
            clock.say(
                f"The search will take about {self._seconds} s once the images are read; "
                "--time gives it more, and Ctrl-C keeps the best model so far"
            )
        self._untrained: list[Entry] = []
        self._reserves: list[Entry] = []  # those recipes' cheaper plans
        self._trained: list[Entry] = []
        spare = clock.end - clock.started - _seconds_to_a_model(images, brief.sketch.classes)
        planning_end = clock.started + _PLANNING_SHARE * spare
        hurried = replace(brief, progress=Clock(clock, clock.started, planning_end))
        for name, load in recipes.items():
            may_skip = len(self._untrained) >= _ALWAYS_PLANNED
            if may_skip and time.monotonic() > planning_end:
                self._standings.leave_out(name)
                continue
            try:
                with self._standings.attempt(name):
                    self._plan(name, load(), hurried if may_skip else brief)
            except OutOfTime:
                if not may_skip:
                    raise
                if all(entry.name != name for entry in self._trained):
                    self._standings.leave_out(name)

    @property
    def inputs(self) -> list[Preprocess]:
        """Those that are read most often come first."""
        return [entry.plan.preprocess for entry in (*self._trained, *self._untrained)]

    def run(self, dataset: Dataset) -> Found:
        standings, clock, interrupted = self._standings, self._clock, False
        workshop = Workshop(dataset, self._workers, clock)
        end = None if self._seconds is None else min(clock.end, time.monotonic() + self._seconds)
        try:
            self._try_untrained(workshop)
            if standings.is_open:
                Race(workshop, self._brief, standings, clock, end).run(self._trained)
            elif self._trained:
                clock.say("Training nothing, as held-out images could not show it to be better")
                for entry in self._trained:
                    standings.rule_out(entry, "could not be shown to be better")
        except OutOfTime:
            if standings.best is None:
                raise
            clock.warn("the time ran out: keeping the best model so far")
        except KeyboardInterrupt:
            interrupted = True
            clock.warn("interrupted: keeping the best model so far, if there is one")
            with suppress(KeyboardInterrupt, OutOfTime):
                standings.settle()
            if standings.best is None:
                raise
        if standings.best is None:
            raise standings.refusal()
        return Found(standings.best, standings.tried, interrupted)

    def _plan(self, name: str, recipe: Recipe, brief: Brief) -> None:
        entries = (Entry(name, recipe, plan) for plan in recipe.plans(brief))
        if recipe.trains:
            has_time = (self._seconds or 0) >= _SECONDS_FOR_RIVAL_PLANS
            for entry in islice(entries, _MOST_PLANS if has_time else 1):
                self._trained.append(entry)  # one by one, as the time to plan may run out
        else:
            best, *cheaper = entries
            self._untrained.append(best)
            self._reserves += cheaper

    def _try_untrained(self, workshop: Workshop) -> None:
        standings = self._standings
        for entry in self._untrained:
            if len(self._untrained) == 1:
                self._finish(entry, workshop)
            elif self._has_time_to_look(entry, workshop):
                with standings.attempt(entry):
                    self._look_at(entry, workshop)
            else:
                standings.leave_out(entry)
        standings.settle()
        # Only a finished file can tell that nothing fits, and what would: so the cheapest is tried.
        plans = self._untrained + self._reserves
        cheapest = sorted(plans, key=_pixels)[: len(plans) > 1]
        for entry in dict.fromkeys(self._reserves + cheapest):
            if standings.best is None:
                self._finish(entry, workshop)

    def _finish(self, entry: Entry, workshop: Workshop) -> None:
        with self._standings.attempt(entry):
            self._standings.finish(Candidate(entry, self._build(entry, workshop), workshop))

    def _build(self, entry: Entry, workshop: Workshop) -> Chain:
        return entry.plan.build(job_for(entry, _FITTED_ON, workshop, self._brief))

    def _look_at(self, entry: Entry, workshop: Workshop) -> None:
        """At as many of its stages as may keep the budget."""
        chain, budget = self._build(entry, workshop), self._brief.budget
        classes = len(workshop.dataset.classes)
        for count in range(len(chain.stages), 0, -1):
            cost = bare_cost(chain.stages[:count], entry.plan.preprocess, classes, budget)
            if (refusal := budget.refusal(cost)) is None:
                break
        if refusal:
            self._standings.rule_out(entry, refusal.needs)
        elif self._has_time_to_look(entry, workshop, cost.latency_ms):
            self._standings.enter(Candidate(entry, chain.first(count), workshop), "at a first look")
        else:
            self._standings.leave_out(entry)

    def _has_time_to_look(self, entry: Entry, workshop: Workshop, latency_ms: float = 0) -> bool:
        dataset = workshop.dataset
        each_ms = latency_ms + dataset.decoding_ms(entry.plan.preprocess)
        needed = _seconds_to_a_model(len(dataset.labels), len(dataset.classes), each_ms)
        return entry is self._untrained[0] or needed < self._clock.left()


def _seconds_to_a_model(images: int, classes: int, each_ms: float = 0) -> float:
    """A first look, and then finishing, which takes about as long again."""
    looking = _LOOK_SECONDS + min(images, GLANCED) * (_LOOK_SECONDS_AN_IMAGE + each_ms / 1e3)
    coding = images * (_CODING_SECONDS + each_ms / 1e3)
    return 2 * looking + coding + FITTING_SECONDS_A_CLASS * classes


def _pixels(entry: Entry) -> int:
    return entry.plan.preprocess.width * entry.plan.preprocess.height
