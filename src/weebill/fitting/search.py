"""The search for the best model that keeps a budget.

Each recipe makes plans, by measuring what they would cost. Those that need no training are
tried first, so that there soon is a model. The others then race for the time that is left.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from weebill.fitting.assembly import Assembled
from weebill.fitting.budget import Cost, deflated_bytes
from weebill.fitting.candidate import GLANCED, Candidate, Entry, Workshop
from weebill.fitting.clock import Clock, OutOfTime
from weebill.fitting.costs import latency_ms
from weebill.fitting.dataset import Dataset
from weebill.fitting.job import Brief, Chain, Recipe
from weebill.fitting.race import Race, job_for
from weebill.fitting.standings import Standings, Tried
from weebill.fitting.workers import Workers
from weebill.images import Preprocess

_PLANNING_SHARE = 0.3  # of the time; importing PyTorch alone takes seconds
_SECONDS_FOR_RIVAL_PLANS, _MOST_PLANS = 400, 3  # of one recipe
_FITTED_ON = 3000  # images, for a recipe that trains no stage
_LOOKING_SHARE = 0.5  # of the time that is left, for the first look at one plan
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
        self._reserves: list[Entry] = []  # the cheapest plan of each of those recipes
        self._trained: list[Entry] = []
        for name, load in recipes.items():
            is_late = clock.elapsed() > _PLANNING_SHARE * (brief.budget.seconds or math.inf)
            if is_late and self._untrained:
                self._leave_out(name)
            else:
                with self._standings.attempt(name):
                    self._plan(name, load())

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
            # Training can be shown to do better only on held-out images that are still missed.
            if standings.best is None or (standings.best.held_out and standings.best.accuracy < 1):
                Race(workshop, self._brief, standings, clock, end).run(self._trained)
        except OutOfTime:
            if standings.best is None:
                raise
        except KeyboardInterrupt:
            interrupted = True
            clock.warn("interrupted: keeping the best model so far")
            with suppress(KeyboardInterrupt, OutOfTime):
                standings.settle()
            if standings.best is None:
                raise
        if standings.best is None:
            raise standings.refusal()
        return Found(standings.best, standings.tried, interrupted)

    def _plan(self, name: str, recipe: Recipe) -> None:
        entries = (Entry(name, recipe, plan) for plan in recipe.plans(self._brief))
        if recipe.trains:
            has_time = (self._seconds or 0) >= _SECONDS_FOR_RIVAL_PLANS
            self._trained += islice(entries, _MOST_PLANS if has_time else 1)
        else:
            best, *cheaper = entries
            self._untrained.append(best)
            self._reserves.append(cheaper[-1] if cheaper else best)

    def _try_untrained(self, workshop: Workshop) -> None:
        standings = self._standings
        for entry in self._untrained:
            with standings.attempt(entry):
                chain = self._affordable(self._build(entry, workshop), entry, workshop)
                if chain is not None:
                    standings.enter(Candidate(entry, chain, workshop), "at a first look")
        standings.settle()
        if standings.best is None and self._reserves:
            # Only a finished file can tell that nothing fits, and what would.
            entry = min(self._reserves, key=_pixels)
            with standings.attempt(entry):
                standings.finish(Candidate(entry, self._build(entry, workshop), workshop))

    def _build(self, entry: Entry, workshop: Workshop) -> Chain:
        return entry.plan.build(job_for(entry, _FITTED_ON, workshop, self._brief))

    def _affordable(self, chain: Chain, entry: Entry, workshop: Workshop) -> Chain | None:
        """As many stages as may keep the budget, if there is time to look at them."""
        if len(self._untrained) == 1:
            return chain
        budget, classes = self._brief.budget, len(workshop.dataset.classes)
        for count in range(len(chain.stages), 0, -1):
            stages = chain.stages[:count]
            cost = Cost(
                deflated_bytes(stages), latency_ms(stages, entry.plan.preprocess, classes, budget)
            )
            if (refusal := budget.refusal(cost)) is None:
                break
        else:
            self._standings.rule_out(entry, str(refusal).partition(";")[0])
            return None
        seconds = cost.latency_ms / 1000 * min(len(workshop.dataset.labels), GLANCED)
        if entry is not self._untrained[0] and seconds > _LOOKING_SHARE * self._clock.left():
            self._leave_out(entry)
            return None
        return chain.first(count)

    def _leave_out(self, what: Entry | str) -> None:
        self._clock.say(f"No time to try {what}")
        self._standings.rule_out(what, "no time to try it")


def _pixels(entry: Entry) -> int:
    return entry.plan.preprocess.width * entry.plan.preprocess.height
