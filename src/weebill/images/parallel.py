"""An ordered, streaming map over the cores that this process may really use."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from weebill.cgroups import enclosing

T = TypeVar("T")
R = TypeVar("R")

# Quicker items are mostly Python, and threads would spend longer passing the GIL than they save.
THREADS_PAY_SECONDS = 0.0005
# Items per thread after which the next one is timed alone again.
STRETCH = 200
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def usable_cores() -> int:
    """The cores left by CPU affinity and by a container's or a service's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return max(1, min([cores, *map(math.ceil, _quotas())]))


def _quotas() -> Iterator[float]:
    for group in enclosing("cpu"):
        limit = " ".join(map(group.read, _QUOTA_FILES[group.version])).split()
        if len(limit) == 2 and limit[0].isdigit():
            yield int(limit[0]) / int(limit[1])


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with at most a few items per core under way, so memory stays flat.

    Items run in the calling thread for as long as they prove too quick to gain from threads.
    """
    remaining = iter(items)
    slow_lead = cores = 0
    for item in remaining:
        start = time.perf_counter()
        result = function(item)
        slow = time.perf_counter() - start > THREADS_PAY_SECONDS
        yield result
        # A count, not a mean, so that an import or a pause doesn't pass for slow items.
        slow_lead = max(0, slow_lead + (1 if slow else -1))
        if slow_lead >= 3 and (cores := cores or usable_cores()) > 1:
            yield from _threaded_map(function, islice(remaining, STRETCH * cores), cores)
            slow_lead = 2


def _threaded_map(function: Callable[[T], R], items: Iterator[T], threads: int) -> Iterator[R]:
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="weebill")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
