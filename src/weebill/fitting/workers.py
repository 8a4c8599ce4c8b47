"""Where the heavy work of a search runs: here, unless it is given a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from weebill.errors import TrainingError, WeebillError
from weebill.fitting.job import Chain, Job, Plan

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    delay = 0.0  # seconds that a build may end after its deadline, for the journey

    @property
    def count(self) -> int:
        """How many plans can be built at once."""
        return 1

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order, with only a few items under way."""
        return map(function, items)

    def build(self, orders: Sequence[tuple[Plan, Job]]) -> list[Chain | WeebillError]:
        """There are at most `count` orders, and they start together."""
        return [built(plan, job) for plan, job in orders]


def built(plan: Plan, job: Job) -> Chain | WeebillError:
    """An error is a result too: the other plans go on."""
    try:
        return plan.build(job)
    except WeebillError as error:
        return error
    except (MemoryError, RuntimeError) as error:  # the latter is PyTorch's, for memory too
        cause = str(error).partition("\n")[0] or type(error).__name__
        failure = TrainingError(f"training failed ({cause}): free some memory, or set a budget")
        failure.__cause__ = error
        return failure
