"""Holds the largest tier that fits, and changes it as the room does: down at once, up with care."""

import atexit
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from weebill.device.background import Background
from weebill.device.limits import Cost, Limits, Room
from weebill.device.memory import give_back
from weebill.device.profiles import costs_of
from weebill.errors import BudgetError, WeebillError
from weebill.model.file import Model
from weebill.model.matching import Rules
from weebill.model.sessions import Provider
from weebill.model.tiers import LoadedTier, check_tier, load_tier
from weebill.progress import Progress
from weebill.units import Amount

PATIENCE = 8  # checks in a row that must find room before a move up
_LONGEST_PATIENCE = 256 * PATIENCE
_FEWEST_FRAMES, _FRAMES_KEPT = 5, 25
_LAST_WAIT_SECONDS = 5
_governors: "weakref.WeakSet[Governor]" = weakref.WeakSet()


# Given a model, a tier that can be loaded and a larger one: how far towards that its weights go.
AtHand = Callable[[Model, int, int], int]


class Settings(NamedTuple):
    pinned: int | None
    threads: int
    providers: Sequence[Provider]
    free_memory: Callable[[], int]
    check_every: float
    progress: Progress
    at_hand: AtHand | None = None  # for a model that may lack some weights

    def tiers(self, model: Model) -> range:
        if self.pinned is None:
            return range(len(model.manifest.tiers))
        check_tier(model, self.pinned)
        return range(self.pinned, self.pinned + 1)

    def costs(self, model: Model) -> list[Cost]:
        return costs_of(model.manifest, self.threads, self.providers)


class State(NamedTuple):
    """Swapped whole, so that each request sees one model, one tier and one set of classes."""

    model: Model
    tier: LoadedTier
    rules: Rules
    costs: list[Cost]

    @property
    def cost(self) -> Cost:
        return self.costs[self.tier.number]


class Governor:
    """Requests read `state` and take no lock."""

    def __init__(self, model: Model, limits: Limits, settings: Settings) -> None:
        self.limits, self._settings = limits, settings
        self.shortage: str | None = None
        self.free_bytes = settings.free_memory()
        self._lock = threading.RLock()
        self._slowdown, self._slowdowns = 1.0, deque[float](maxlen=_FRAMES_KEPT)
        self._patience, self._roomy_checks, self._checks_at_tier = PATIENCE, 0, 0
        self._leaving: weakref.WeakSet[LoadedTier] = weakref.WeakSet()
        self._owes_memory = False
        self._state: State | None = None
        room, tiers = Room(limits, self.free_bytes, slowdown=0), settings.tiers(model)
        costs = settings.costs(model)
        self._refuse_unless_fit(model, costs, room)
        # Speed is learned on the smallest tier, and weights may have yet to be fetched.
        starts_small = self.is_timing or settings.at_hand
        first = tiers[0] if starts_small else room.largest(costs, tiers)
        self._install(self._loaded(model, costs, first))
        self._apply(limits, is_new_latency=True)
        self._watch()
        _governors.add(self)

    @property
    def state(self) -> State:
        if (state := self._state) is None:
            raise WeebillError("the recognizer is closed: load the model again")
        return state

    @property
    def is_timing(self) -> bool:
        """Whether it wants a `note` of each request."""
        return self.limits.max_latency < math.inf

    def wanted(self, model: Model) -> int:
        """The tier of `model` that there would be room for, were all its weights at hand."""
        return self._room().largest(self._settings.costs(model), self._settings.tiers(model))

    def spare_bytes(self, state: State) -> float:
        """What requests may use beside the tier."""
        return min(self.limits.max_memory - state.cost.memory_bytes, self.free_bytes)

    def note(self, state: State, tiers: Sequence[int], seconds: float) -> None:
        """Learn how fast frames really run: this may not be the table's machine, or it is busy."""
        if expected_ms := sum(state.costs[tier].latency_ms for tier in tiers):
            self._slowdowns.append(1000 * seconds / expected_ms)

    def set_limits(self, **amounts: Amount | None) -> None:
        with self._lock:
            limits = self.limits.changed(**amounts)
            if amounts.keys() - {"max_uplink"}:
                self._apply(limits, "max_latency" in amounts)
            self.limits = limits

    def adopt(self, model: Model) -> None:
        """Go over to new classes, or to another model."""
        with self._lock:
            manifest = model.manifest
            if manifest == self.state.model.manifest:
                self._state = self.state._replace(model=model, rules=Rules(manifest, model.classes))
                return
            costs = self._settings.costs(model)
            self._refuse_unless_fit(model, costs, Room(self.limits, math.inf, slowdown=0))
            # Both models are in memory for a moment, so the new one may have to start small.
            left = self.limits._replace(
                max_memory=self.limits.max_memory - self.state.cost.memory_bytes
            )
            beside = Room(left, self.free_bytes, self._slowdown)
            first = self._largest(model, costs, beside)
            self._install(self._loaded(model, costs, first))
            self.settle()

    def settle(self) -> None:
        """Take the largest tier that fits now, without waiting to see whether that lasts."""
        with self._lock:
            self.free_bytes = self._settings.free_memory()
            self._move(self._largest(self.state.model, self.state.costs, self._room()))

    def close(self) -> None:
        self._watcher.stop()
        with self._lock:
            self._state = None
        _governors.discard(self)
        give_back()

    def _watch(self) -> None:
        self._watcher = Background(self._check, self._settings.check_every, "weebill-tiers")

    def _apply(self, limits: Limits, is_new_latency: bool) -> None:
        probed = self._best_slowdown() if is_new_latency and limits.max_latency < math.inf else 0
        self._refuse_unless_fit(self.state.model, self.state.costs, Room(limits, math.inf, probed))
        self.limits, self._slowdown, self._patience = limits, probed or self._slowdown, PATIENCE
        self._slowdowns.clear()
        self.settle()

    def _check(self) -> float:
        with self._lock:
            if self._state is None:
                return 0
            if self._owes_memory and not self._leaving:
                self._give_back()
            self.free_bytes = self._settings.free_memory()
            if len(slowdowns := sorted(self._slowdowns.copy())) >= _FEWEST_FRAMES:
                self._slowdown = slowdowns[len(slowdowns) // 2]
            before = self.state.tier.number
            self._follow(self._room())
            if (now := self.state.tier.number) != before:
                self._settings.progress.say(f"Moved from tier {before} to tier {now}")
            self._report(self._room())
        return self._settings.check_every

    def _follow(self, room: Room) -> None:
        model, costs, current = self.state.model, self.state.costs, self.state.tier.number
        roomy = self._largest(model, costs, room.cautious())
        self._roomy_checks = self._roomy_checks + 1 if roomy > current else 0
        self._checks_at_tier += 1
        if roomy <= current and self._checks_at_tier > 4 * self._patience:
            self._patience = PATIENCE  # whatever made for a longer wait is over
        if room.lack(costs[current]):
            lower = min(current, self._largest(model, costs, room))
            # A larger tier's time is only ever a forecast, so each miss makes for a longer wait.
            if lower < current and room.too_slow(costs[current]):
                self._wait_longer()
            self._move(lower)
        elif self._roomy_checks >= self._patience:
            try:
                self._move(roomy)
            except (WeebillError, MemoryError) as error:
                self._settings.progress.warn(f"staying at tier {current}: {error}")
                self._wait_longer()

    def _wait_longer(self) -> None:
        self._patience, self._roomy_checks = min(2 * self._patience, _LONGEST_PATIENCE), 0

    def _report(self, room: Room) -> None:
        shortage = self._shortage(self.state.model, self.state.costs, room)
        if shortage and not self.shortage:
            self._settings.progress.warn(f"{shortage}; answering from it all the same")
        self.shortage = shortage

    def _move(self, number: int) -> None:
        if number != self.state.tier.number:
            # No name here may hold the old tier, or installing could not give its memory back.
            tier = self._tier(self.state.model, number, self.state.tier)
            self._install(self.state._replace(tier=tier))

    def _loaded(self, model: Model, costs: list[Cost], number: int) -> State:
        return State(model, self._tier(model, number), Rules(model.manifest, model.classes), costs)

    def _tier(self, model: Model, number: int, old: LoadedTier | None = None) -> LoadedTier:
        return load_tier(model, number, old, self._settings.threads, self._settings.providers)

    def _install(self, state: State) -> None:
        if self._state:
            self._leaving.add(self._state.tier)
        self._state, self._roomy_checks, self._checks_at_tier = state, 0, 0
        self._slowdowns.clear()
        self._give_back()
        self.free_bytes = self._settings.free_memory()

    def _give_back(self) -> None:
        """A request under way keeps its tier alive; the check after it ends frees the rest."""
        self._owes_memory = bool(self._leaving)
        give_back()

    def _best_slowdown(self) -> float:
        _, tier, rules, costs = self.state
        size = rules.manifest.preprocess.height, rules.manifest.preprocess.width
        frame, seconds = np.zeros((1, *size, 3), np.uint8), math.inf
        for _ in range(_FEWEST_FRAMES):
            start = perf_counter()
            tier.answers(frame, rules, early_exit=False, top=1)
            seconds = min(seconds, perf_counter() - start)
        return 1000 * seconds / (costs[tier.number].latency_ms or math.inf)

    def _room(self) -> Room:
        return Room(self.limits, self.free_bytes + self.state.cost.memory_bytes, self._slowdown)

    def _largest(self, model: Model, costs: list[Cost], room: Room) -> int:
        tiers = self._settings.tiers(model)
        wanted = room.largest(costs, tiers)
        loaded = self.state.tier.number if model is self.state.model else tiers[0]
        at_hand = self._settings.at_hand
        return at_hand(model, loaded, wanted) if at_hand and wanted > loaded else wanted

    def _shortage(self, model: Model, costs: list[Cost], room: Room) -> str | None:
        tier = room.largest(costs, self._settings.tiers(model))
        lack = room.lack(costs[tier])
        verdict = f"tier {tier} does not fit" if tier else "not even tier 0 fits"
        return lack and f"{model.name}: {verdict}: {lack}"

    def _refuse_unless_fit(self, model: Model, costs: list[Cost], room: Room) -> None:
        if shortage := self._shortage(model, costs, room):
            raise BudgetError(f"{shortage}; allow more, or fit a smaller model")


@atexit.register
def _end_switching() -> None:
    """A thread that is loading a stage when Python shuts down would abort the process."""
    for governor in list(_governors):
        governor._lock.acquire(timeout=_LAST_WAIT_SECONDS)


def _watch_again() -> None:
    """A forked child lacks its parent's threads, and may have a lock that one of them held."""
    for governor in list(_governors):
        governor._lock = threading.RLock()
        governor._watch()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_again)
