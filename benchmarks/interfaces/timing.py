"""Rivals take turns, and are compared by the processor time of all the processes that they use."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

PEER, FLOOR, HALF = 1.0, 1.5, 0.5  # the most that weebill may take, against each kind of rival
_TURN_SECONDS = 0.01
_LEAST_TURNS = 3
# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(bool(status))
"""

Turn = Callable[[], float]  # does the job, and gives the seconds that count


class Usage(NamedTuple):
    seconds: float
    peak_bytes: float


def python(*arguments: object) -> Usage:
    """Of a new Python process."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    return Usage(*map(float, subprocess.check_output(command).split()))


def cpu_seconds(process: int) -> float:
    """Of another process, to the nanosecond: this is how Linux numbers its clock."""
    return time.clock_gettime(~process << 3 | 2)


def _own_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def once(
    job: Callable[..., object],
    prepare: Callable[[], object] | None = None,
    clock: Callable[[], float] = _own_seconds,
) -> Turn:
    """`prepare` is not timed, and `job` is given its result."""

    def turn() -> float:
        arguments = [prepare()] if prepare else []
        start = clock()
        job(*arguments)
        return clock() - start

    return turn


def each(
    job: Callable[..., object],
    items: Sequence[object],
    clock: Callable[[], float] = time.process_time,
) -> Turn:
    """The mean for an item, going round them for a while."""

    def turn() -> float:
        start, until, done = clock(), time.perf_counter() + _TURN_SECONDS, 0
        while time.perf_counter() < until:
            for item in items:
                job(item)
            done += len(items)
        return (clock() - start) / done

    return turn


def shown(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


class Table:
    def __init__(self, seconds: float, like: str) -> None:
        self._seconds, self._like = seconds, like
        self._header: Sequence[str] = ()
        self.rows = self.misses = 0

    def section(self, name: str) -> None:
        print(f"\n## {name}")
        self._header = ()

    def wants(self, *names: object) -> bool:
        return self._like in " ".join(map(str, names))

    def medians(self, turns: Sequence[Turn]) -> list[float]:
        """A job of some length runs once. A short one's first run, which warms it, is dropped."""
        started = time.perf_counter()
        rounds = [[turn() for turn in turns]]
        if time.perf_counter() - started < 3 * self._seconds * len(turns):
            until, rounds = time.perf_counter() + self._seconds * len(turns), []
            while len(rounds) < _LEAST_TURNS or time.perf_counter() < until:
                rounds.append([turn() for turn in turns])
        return [median(column) for column in zip(*rounds, strict=True)]

    def compare(
        self, job: str, model: object, ours: Turn, *rivals: tuple[str, float, Turn]
    ) -> None:
        """Each rival comes with its goal. Of those with one goal, the fastest is shown."""
        if not self.wants(job, model):
            return
        seconds, *others = self.medians([ours, *(turn for *_, turn in rivals)])
        for goal in dict.fromkeys(goal for _, goal, _ in rivals):
            timed = zip(others, rivals, strict=True)
            theirs, name = min((t, name) for t, (name, own, _) in timed if own == goal)
            cells = {"Job": job, "Model": model, "weebill": shown(seconds), "Beside": name}
            cells |= {"Its time": shown(theirs), "Ratio": f"{seconds / theirs:.2f}"}
            self.row(cells, f"{goal:g}", seconds <= goal * theirs)

    def row(self, cells: dict[str, object], goal: str, met: bool) -> None:
        cells = cells | {"Goal": goal if met else f"{goal}, **missed**"}
        if self._header != list(cells):
            self._header = list(cells)
            print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
        print(f"| {' | '.join(map(str, cells.values()))} |", flush=True)
        self.rows, self.misses = self.rows + 1, self.misses + (not met)
