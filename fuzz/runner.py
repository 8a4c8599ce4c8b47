"""Runs cases in a child process under a memory cap, so that a crash or a hang is a finding too."""

import math
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from random import Random
from time import process_time
from typing import NamedTuple

from fuzz.model_file import has_new_graph
from weebill.device.measuring import peak_memory
from weebill.errors import WeebillError

MEMORY_CAP = 2 * 2**30  # of address space
BLOW_UP = 256 * 2**20  # of resident memory, for inputs of a few kilobytes


class Job(NamedTuple):
    # A module, with `mutated(random, models)` to make inputs and `reader(folder, models)` for them.
    target: str
    seed: int
    models: dict[str, dict[str, bytes]]
    hang_seconds: float = 10

    def case(self, number):
        return import_module(self.target).mutated(Random(f"{self.seed} {number}"), self.models)


class Outcome(NamedTuple):
    kind: str
    is_fault: bool


_AT_THE_CAP = Outcome("refused at the cap", False)


def run(job, seconds=math.inf, cases=math.inf):
    """Yields each case's outcome, until either limit is reached. `seconds` are of CPU time."""
    context, number, end = multiprocessing.get_context("spawn"), 0, cpu_seconds() + seconds
    while number < cases and (left := end - cpu_seconds()) > 0:
        results, sending = context.Pipe(duplex=False)
        with results, tempfile.TemporaryDirectory() as folder:
            work = job, Path(folder), number, cases, left, sending
            child = context.Process(target=_work, args=work, daemon=True)
            child.start()
            sending.close()
            with suppress(EOFError):
                while True:
                    yield results.recv()
                    number += 1
            child.join()
        if child.exitcode > 0:
            raise RuntimeError("the fuzzer itself failed, as printed above")
        if child.exitcode:
            cause = signal.Signals(-child.exitcode)
            yield Outcome("hang" if cause == signal.SIGPROF else f"crash, by {cause.name}", True)
            number += 1


def cpu_seconds():
    """Of the children that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _work(job, folder, number, cases, seconds, results):
    os.environ["WEEBILL_CACHE"] = str(folder)
    read = import_module(job.target).reader(folder, job.models)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    roof = peak_memory() + BLOW_UP
    while number < cases and process_time() < seconds:
        content = job.case(number)
        signal.setitimer(signal.ITIMER_PROF, job.hang_seconds)  # unhandled, it ends native code too
        outcome = _outcome(read, content)
        signal.setitimer(signal.ITIMER_PROF, 0)
        is_over = peak_memory() > roof
        if outcome is _AT_THE_CAP or (is_over and not outcome.is_fault):
            # A graph is a program. One that the manifest vouches for gets the memory it asks for.
            is_new = has_new_graph(content, job.models)
            cause = "a rewritten graph asks for much memory" if is_new else "memory blow-up"
            outcome = Outcome(f"{cause}: {outcome.kind}", not is_new)
        results.send(outcome)
        if is_over:
            return  # a peak can only be measured once
        number += 1


def _outcome(read, content):
    """A warning passes only on the way to a clear error."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            kind = read(content) or "read"
        except WeebillError as error:
            if re.search("bad_alloc|to allocate|out of memory", str(error)):
                return _AT_THE_CAP
            return Outcome(f"refused with {type(error).__name__}", False)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = next((f for f in frames[::-1] if "weebill" in f.filename), frames[-1])
            return _fault(type(error), place)
    return _fault(warned[0].category, warned[0]) if warned else Outcome(kind, False)


def _fault(kind, place):
    return Outcome(f"{kind.__name__} at {Path(place.filename).name}:{place.lineno}", True)
