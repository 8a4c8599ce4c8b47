"""Running and timing exported stages."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weebill.model.sessions import Stage


def run_stages(
    stages: Sequence[bytes], batches: Iterable[NDArray[np.uint8]]
) -> Iterator[NDArray[Any]]:
    """The last stage's features for each batch."""
    sessions = [Stage(stage) for stage in stages]
    return (_run_sessions(sessions, batch) for batch in batches)


def _run_sessions(sessions: Sequence[Stage], pixels: NDArray[np.uint8]) -> NDArray[Any]:
    inputs: list[NDArray[Any]] = [pixels]
    for session in sessions:
        features, *inputs = session.run(inputs)
    return features


def latencies_ms(
    candidates: Sequence[Sequence[bytes]],
    frame: NDArray[np.uint8],
    rounds: int = 10,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Medians on one thread. Candidates take turns, so that a busy moment slows them all."""
    chains = [[Stage(stage) for stage in stages] for stages in candidates]
    seconds = np.empty((len(chains), rounds, 6))
    for turn, chain, call in np.ndindex(rounds, len(chains), seconds.shape[2]):
        started = clock()
        _run_sessions(chains[chain], frame)
        seconds[chain, turn, call] = clock() - started
    # A turn's first calls refill the caches that the other candidates emptied.
    return [1000 * float(np.median(calls[:, 2:])) for calls in seconds]
