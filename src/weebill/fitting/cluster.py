"""The workers of a Ray cluster. They are sent all that they need, and read none of our files."""

import logging
import os
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from ipaddress import ip_address
from typing import Any, TypeVar

import numpy as np

from weebill.errors import DataError, UnavailableError, WeebillError, require_extra
from weebill.fitting.clock import Clock, OutOfTime
from weebill.fitting.job import Chain, Job, Plan
from weebill.fitting.workers import Workers, built
from weebill.progress import SILENT

T = TypeVar("T")
R = TypeVar("R")

_TRIES = 4
_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.5


@contextmanager
def cluster(address: str, clock: Clock) -> Iterator[Workers]:
    """Join the cluster whose head is at HOST:PORT. This machine must be one of its nodes."""
    require_extra("ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if _is_loopback(address):
        # Ray would swap the address for this machine's outward one, found by a route to 8.8.8.8.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_module("ray")  # only now, as it reads those on import
    if ray.is_initialized():  # the connection is the caller's own, and stays open
        yield _Cluster(ray, clock)
        return
    try:
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        raise UnavailableError(
            f"can't join the Ray cluster at {address} ({_last_line(error)}): "
            "run weebill on one of its nodes, with the same versions of Ray and Python"
        ) from error
    try:
        yield _Cluster(ray, clock)
    finally:
        ray.shutdown()


def _is_loopback(address: str) -> bool:
    """Also refuses an address where nothing listens, which Ray would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise DataError(f"got the Ray address {address!r}; write HOST:PORT, as in 10.0.0.5:6379")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as probe:
            return ip_address(probe.getpeername()[0]).is_loopback
    except OSError as error:
        raise UnavailableError(
            f"no Ray cluster answers at {address} ({error}): start one with ray start --head"
        ) from error


class _Cluster(Workers):
    """A task takes a whole node, and uses its cores as a local run would."""

    delay = 10.0  # a new worker first imports PyTorch

    def __init__(self, ray: Any, clock: Clock) -> None:
        self._ray, self._clock = ray, clock
        self._call = ray.remote(_call)

    @property
    def count(self) -> int:
        return len(self._nodes())

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        shared, window = self._ray.put(function), 2 * self.count
        pending: deque[tuple[Any, Callable[[], Any]]] = deque()
        for item in items:
            submit = partial(self._submit, shared, item)
            pending.append((submit(), submit))
            if len(pending) >= window:
                yield self._result(*pending.popleft())
        while pending:
            yield self._result(*pending.popleft())

    def build(self, orders: Sequence[tuple[Plan, Job]]) -> list[Chain | WeebillError]:
        submits = [partial(self._submit_build, plan, job) for plan, job in orders]
        started = [(submit(), submit) for submit in submits]
        results: list[Chain | WeebillError] = []
        for each in started:
            try:
                results.append(self._result(*each))
            except UnavailableError as error:
                results.append(error)
        return results

    def _submit_build(self, plan: Plan, job: Job) -> Any:
        # Clocks differ between machines, so a deadline travels as the time that is left.
        seconds = None if job.deadline is None else job.deadline - time.monotonic()
        job = replace(job, pixels=np.asarray(job.pixels), progress=SILENT, checkpoints=None)
        return self._submit(partial(_build_within, seconds, plan), job)

    def _submit(self, function: Any, item: object) -> Any:
        nodes = self._nodes()
        cpus, gpus = (min(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        # Ray's own retry would give a training all of its time again.
        options = self._call.options(num_cpus=cpus, num_gpus=min(gpus, 1), max_retries=0)
        return options.remote(function, item)

    def _result(self, task: Any, submit: Callable[[], Any]) -> Any:
        errors, tries = self._ray.exceptions, 1
        while True:
            while not self._ray.wait([task], timeout=_POLL_SECONDS)[0]:
                if self._clock.left() < 0:
                    raise OutOfTime(self._clock.elapsed())
            try:
                return self._ray.get(task)
            except errors.RayTaskError as error:
                if isinstance(error.cause, WeebillError):
                    raise error.cause from None
                raise UnavailableError(
                    f"a Ray worker failed ({_last_line(error)}): "
                    "every node needs this version of weebill, with the same extras"
                ) from error
            except errors.RayError as error:
                if tries == _TRIES:
                    raise UnavailableError(
                        f"Ray workers died {tries} times over one task ({_last_line(error)})"
                    ) from error
                self._clock.warn("a Ray worker was lost; its task starts again")
                task, tries = submit(), tries + 1

    def _nodes(self) -> list[dict[str, float]]:
        nodes = [
            n["Resources"] for n in self._ray.nodes() if n["Alive"] and "CPU" in n["Resources"]
        ]
        if not nodes:
            raise UnavailableError("the Ray cluster has no node with a CPU: add one with ray start")
        return nodes


def _call(function: Callable[[T], R], item: T) -> R:
    return function(item)


def _build_within(seconds: float | None, plan: Plan, job: Job) -> Chain | WeebillError:
    deadline = None if seconds is None else time.monotonic() + seconds
    return built(plan, replace(job, deadline=deadline))


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
