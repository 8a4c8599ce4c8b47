"""Plans that train, side by side in short rounds; the winner gets all the time that is left."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from weebill.errors import UnavailableError, WeebillError
from weebill.fitting.candidate import GLANCED, STUDIED, Candidate, Entry, Workshop
from weebill.fitting.clock import Clock, OutOfTime, within
from weebill.fitting.features import gathered
from weebill.fitting.job import Brief, Job, Teacher, Unfinished
from weebill.fitting.standings import Standings
from weebill.model.arrays import Floats
from weebill.model.cache import cache_folder

# A share of the time for each plan, and how many go on from there.
_ROUNDS = ((0.025, 2), (0.055, 1))
_SHORTEST_RUN, _LOOK_SECONDS = 4.0, 1.5
_RACED_ON = 20_000  # images; a short round would not get through more
_HOPELESS = 1.5  # times the leader's error
_TEACHER_SHARE, _LEAST_SECONDS_TO_TEACH = 0.3, 30
_TEACHER_CHUNK = 32
# What follows a training, until a model has shown it: fitting the exits, and measuring the file.
_FINISHING_SECONDS, _FINISHING_SECONDS_AN_IMAGE = 3, 0.0003
FITTING_SECONDS_A_CLASS = 0.01
_SAFETY_SHARE = 0.015  # of the time: to misjudge that would lose the training


def job_for(entry: Entry, images: int, workshop: Workshop, brief: Brief) -> Job:
    """On about that many images, with no deadline."""
    dataset = workshop.dataset
    sample = dataset.held_out.sample(images, once=True)
    rows = sample.rows[: len(sample.labels)]
    held_out = sample.folds[0][1] if sample.folds else rows[:0]
    return Job(
        pixels=dataset.pixels(entry.plan.preprocess, rows),
        labels=sample.labels,
        classes=dataset.classes,
        groups=dataset.groups[rows],
        train=np.setdiff1d(np.arange(len(rows)), held_out),
        held_out=held_out,
        budget=brief.budget,
        deadline=None,
        seed=brief.seed,
        progress=workshop.progress,
    )


@dataclass
class Race:
    workshop: Workshop
    brief: Brief
    standings: Standings
    clock: Clock
    end: float | None  # on `time.monotonic`; None lets one recipe train for as long as it likes
    _hints: dict[str, Floats] = field(default_factory=dict)  # by recipe

    def run(self, entries: Sequence[Entry]) -> None:
        """`entries` run from the most promising down, and on equal results the earlier wins."""
        entries, at_once = list(entries), self.workshop.workers.count
        if not entries or self._is_too_late(entries):
            return
        whole = self._seconds_left(entries)
        for name, teacher in {e.name: e.recipe.teacher for e in entries}.items():
            if teacher and _LEAST_SECONDS_TO_TEACH <= whole < math.inf:
                try:
                    self._consult(name, partial(teacher, self.brief.sketch), _TEACHER_SHARE * whole)
                except UnavailableError as error:
                    self.clock.warn(f"training without a teacher: {error}")
        for share, places in _ROUNDS:
            seconds = max(share * whole, _SHORTEST_RUN)
            cost = math.ceil(len(entries) / at_once) * seconds + len(entries) * _LOOK_SECONDS
            if len(entries) <= at_once or cost > self._seconds_left(entries) / 3:
                break
            entries = self._round(entries, seconds, max(places, at_once))
        while entries and not self._final(entries[:at_once]):
            del entries[:at_once]

    def _consult(self, name: str, load: Callable[[], Teacher], seconds: float) -> None:
        """Once for all of a recipe's plans; given up as soon as its pace shows it too slow."""
        if (teacher := within(seconds, load)) is None:
            self.clock.say("Training without a teacher, whose download takes too long")
            return
        rows = np.arange(len(self.workshop.dataset.labels))
        chunks, times = [], []
        timed = 2 * self.workshop.workers.count  # chunks, after as many that warm up
        for chunk in self.workshop.describe(
            teacher.describe, teacher.preprocess, rows, _TEACHER_CHUNK
        ):
            chunks.append([chunk])
            times.append(time.monotonic())
            if len(times) == 2 * timed:
                pace = (times[-1] - times[timed - 1]) / (timed * _TEACHER_CHUNK)
                if pace * len(rows) > seconds:
                    self.clock.say("Training without a teacher, which would take too long")
                    return
        [self._hints[name]] = gathered(chunks, len(rows))

    def _round(self, entries: list[Entry], seconds: float, places: int) -> list[Entry]:
        at_once, candidates = self.workshop.workers.count, []
        for start in range(0, len(entries), at_once):
            for candidate in self._train(entries[start : start + at_once], seconds, final=False):
                with self.standings.attempt(candidate.entry):
                    self.standings.enter(candidate, f"after {seconds:.0f} s")
                    candidates.append(candidate)
        # Measuring a leader's file now saves the long run from being spent on one that can't fit.
        ranked = _ranked(candidates)
        while ranked and not (
            ranked[0].chain.oversized or self.standings.finish(ranked[0], GLANCED)
        ):
            del ranked[0]
        self.standings.withdraw(candidates)
        bar = _HOPELESS * (1 - ranked[0].promise) + ranked[0].noise if ranked else 0
        hopeful = [each.entry for each in ranked if 1 - each.promise <= bar]
        # Recipes learn at different paces, so the best of each goes before the second of any.
        names = [entry.name for entry in hopeful]
        return sorted(hopeful, key=lambda e: names.index(e.name) < hopeful.index(e))[:places]

    def _final(self, entries: Sequence[Entry]) -> bool:
        """Whether the race is over."""
        if self._is_too_late(entries):
            return True
        if (seconds := self._seconds_left(entries)) <= 0:
            raise OutOfTime(self.clock.elapsed() - seconds)
        candidates = self._train(entries, seconds, final=True)
        if self.standings.best is None:
            self.clock.end = math.inf  # better a moment late than a whole training lost
        # It was judged before it trained on every image, so it gets the benefit of the doubt.
        finished = []
        for candidate in candidates:
            try:
                doubt = candidate is candidates[0]
                finished.append(self.standings.finish(candidate, STUDIED, doubt))
            except KeyboardInterrupt:
                self.standings.enter(candidate, "interrupted")
                raise
        return any(finished)

    def _is_too_late(self, entries: Sequence[Entry]) -> bool:
        if self.standings.best is None or self._seconds_left(entries) >= _SHORTEST_RUN:
            return False
        for entry in entries:
            self.standings.leave_out(entry)
        return True

    def _train(self, entries: Sequence[Entry], seconds: float, final: bool) -> list[Candidate]:
        started = time.monotonic()
        jobs = {}
        for entry in entries:
            with self.standings.attempt(entry):
                jobs[entry] = self._job(entry, final)
        entries = list(jobs)
        if not final:  # some plans' pixels are at hand, and others' were just decoded again
            started = time.monotonic()
        deadline = None if math.isinf(seconds) else started + seconds
        orders = [(entry.plan, replace(job, deadline=deadline)) for entry, job in jobs.items()]
        try:
            results = self.workshop.workers.build(orders)
        except Unfinished as unfinished:
            candidate = Candidate(entries[0], unfinished.chain, self.workshop)
            self.standings.enter(candidate, "interrupted")
            raise
        candidates = []
        for entry, result in zip(entries, results, strict=True):
            with self.standings.attempt(entry):
                if isinstance(result, WeebillError):
                    raise result
                candidates.append(Candidate(entry, result, self.workshop))
        return candidates

    def _job(self, entry: Entry, final: bool) -> Job:
        dataset = self.workshop.dataset
        images = len(dataset.labels) if final else _RACED_ON
        job = job_for(entry, images, self.workshop, self.brief)
        if (hints := self._hints.get(entry.name)) is not None:
            hints = hints[dataset.held_out.sample(images, once=True).rows[: len(job.labels)]]
        # A short round must not take up, and then delete, the long run's checkpoint.
        checkpoints = cache_folder() / "checkpoints" if final else None
        return replace(job, final=final, hints=hints, checkpoints=checkpoints)

    def _seconds_left(self, entries: Sequence[Entry]) -> float:
        """For training: less what will follow it."""
        if self.end is None:
            return math.inf
        dataset, finalists = self.workshop.dataset, entries[: self.workshop.workers.count]
        images = len(dataset.examples)
        passes = images + min(images, STUDIED)
        fitting = _FINISHING_SECONDS + _FINISHING_SECONDS_AN_IMAGE * images
        fitting += FITTING_SECONDS_A_CLASS * len(dataset.classes)
        fitting = max(fitting, 1.3 * self.standings.assembly_seconds)
        each_ms = (
            1.3 * e.plan.latency_ms + dataset.decoding_ms(e.plan.preprocess) for e in finalists
        )
        finishing = sum(fitting + passes * ms / 1000 for ms in each_ms)
        finishing += _SAFETY_SHARE * (self.end - self.clock.started)
        return self.end - finishing - self.workshop.workers.delay - time.monotonic()


def _ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """A candidate passes an earlier one only by a margin that is unlikely to be luck."""
    remaining, ranked = list(candidates), []
    while remaining:
        top = max(remaining, key=lambda each: each.promise)
        ranked.append(next(c for c in remaining if c.promise >= top.promise - top.noise / 2))
        remaining.remove(ranked[-1])
    return ranked
