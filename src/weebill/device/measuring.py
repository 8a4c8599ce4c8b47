"""Each tier's memory and latency, measured in a new process so that nothing is already loaded."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from weebill.errors import WeebillError
from weebill.model.file import AnyPath, open_model
from weebill.model.matching import TOP, Rules
from weebill.model.sessions import CPU, Provider, Stage, provider_names
from weebill.model.tiers import LoadedTier, load_tier

# An ONNX graph of one Identity node. The first session of a process costs 10 MB, whatever it holds.
_TRIVIAL_GRAPH = bytes.fromhex(
    "08083a370a100a017812017922084964656e74697479120167"
    "5a0f0a0178120a0a08080112040a020801620f0a0179120a0a08080112040a02080142021011"
)
_SECONDS_A_TIER = 0.05
_FEWEST_RUNS = 15
# For work on one thread: other programs' turns on a busy machine don't count. Windows keeps that
# time only in 16 ms ticks.
work_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


class Measurements(NamedTuple):
    base_memory_bytes: int  # of a process with the runtime imported and one trivial session
    memory_bytes: list[int]  # the peak that each tier adds to that, loading included
    latency_ms: list[float]  # median, with early exit off


def measure(path: AnyPath, threads: int = 1, providers: Sequence[Provider] = CPU) -> Measurements:
    arguments = json.dumps([str(Path(path).resolve()), threads, providers])
    command = [sys.executable, "-m", __name__, arguments]
    # In weebill's own folder, a user's numpy.py or json.py can't shadow the real one.
    home = Path(__file__).parents[2]
    result = subprocess.run(command, capture_output=True, text=True, cwd=home, check=False)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"status {result.returncode}"
        raise WeebillError(f"measuring the tiers failed: {cause}")
    return Measurements(*json.loads(result.stdout.splitlines()[-1]))  # providers may print too


def _measure_here(path: str, threads: int, providers: Sequence[Provider]) -> Measurements:
    Stage(_TRIVIAL_GRAPH, threads, providers).run([np.zeros(1, np.float32)])
    np.random.default_rng()  # so that its import counts as the runtime's
    measured = Measurements(psutil.Process().memory_info().rss, [], [])
    model = open_model(path)
    rules, tier = Rules(model.manifest, model.classes), None
    on_this_thread = threads == 1 and provider_names(providers) == [*CPU]
    clock = work_clock if on_this_thread else time.perf_counter
    for number in range(len(model.manifest.tiers)):
        tier = load_tier(model, number, tier, threads, providers)
        measured.latency_ms.append(round(median_ms(tier, rules, _SECONDS_A_TIER, clock), 4))
        measured.memory_bytes.append(peak_memory() - measured.base_memory_bytes)
    return measured


def median_ms(
    tier: LoadedTier, rules: Rules, duration: float, clock: Callable[[], float] = work_clock
) -> float:
    """From a frame of noise to its answer, with early exit off, over `duration` seconds."""
    size = tier.manifest.preprocess
    frame = np.random.default_rng(0).integers(0, 256, (1, size.height, size.width, 3), np.uint8)
    seconds: list[float] = []
    total = 0.0
    while len(seconds) < _FEWEST_RUNS or total < duration:
        start = clock()
        tier.outcome(frame, rules, early_exit=False, top=TOP, excluded=None)
        seconds.append(clock() - start)
        total += seconds[-1]
    return 1000 * statistics.median(seconds)


def peak_memory() -> int:
    """This process's highest resident size so far."""
    if sys.platform == "linux":  # getrusage would count the parent's peak too
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    elif sys.platform == "win32":  # noqa: RET505 (mypy needs the chain to skip other platforms)
        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    print(json.dumps(_measure_here(*json.loads(sys.argv[1]))))
