"""The time limit of a fit. Every long loop reports its progress, so that is where it is kept."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from weebill.errors import BudgetError
from weebill.progress import Progress

T = TypeVar("T")


class OutOfTime(BudgetError):
    def __init__(self, needed: float) -> None:
        """`needed` is when the step under way would have ended; later steps come on top."""
        super().__init__(
            "the time ran out before any model was fitted; "
            f"try --time {5 * math.ceil((2 * needed + 10) / 5)}s"
        )


class Clock(Progress):
    """Passes progress on, and raises `OutOfTime` from any loop that is still running at `end`."""

    def __init__(self, progress: Progress, started: float, end: float = math.inf) -> None:
        self._progress, self.started, self.end = progress, started, end

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def left(self) -> float:
        return self.end - time.monotonic()

    def track(self, items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
        before = self.elapsed()
        for done, item in enumerate(self._progress.track(items, description, total), 1):
            if self.left() < 0:
                raise OutOfTime(before + (self.elapsed() - before) * (total or done) / done)
            yield item

    def say(self, message: str) -> None:
        self._progress.say(message)

    def warn(self, message: str) -> None:
        self._progress.warn(message)


def within(seconds: float, function: Callable[[], T]) -> T | None:
    """None if it takes longer. It is then left to go on, so a download still reaches its cache."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # a pool's thread would hold up the exit
    return future.result() if wait([future], seconds).done else None
