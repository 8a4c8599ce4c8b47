"""Int8 arithmetic, only in the layers where it is measured to be quicker and as accurate."""

from collections.abc import Sequence

import numpy as np

from weebill.compress.data import Data
from weebill.compress.export import trace
from weebill.compress.integers import Calibrated, Site
from weebill.compress.result import Compressed, Network, accuracy
from weebill.compress.running import latencies_ms, run_stages
from weebill.compress.work import Work

_CALIBRATION_BATCHES = 2
_LEAST_GAIN = 0.05  # of the time, for the network as a whole; less may be noise


def int8(network: Network, data: Data, tolerance: float = 0.003) -> Compressed:
    """Calibrate on training images, and lose at most `tolerance` of held-out accuracy.

    This changes the stages and not the module, so it comes last. `round_weights` with 7 bits
    first makes it quantisation-aware. What is quicker is judged on this processor.
    """
    work = Work("int8", network, data)
    plain = trace(work.module, data)
    rows = np.concatenate([data.batches.draw(step).rows for step in range(_CALIBRATION_BATCHES)])
    calibrated = Calibrated(plain, data.images(rows))
    sites = calibrated.sites
    for site in calibrated.unsuitable:
        work.leave_alone(calibrated.describe(site), "it is no plain dense layer or convolution")

    def keep_only(kept: Sequence[Site], reason: str) -> list[Site]:
        for site in sorted(set(sites) - set(kept)):
            work.leave_alone(calibrated.describe(site), reason)
        return list(kept)

    # Neighbours in integers spare each other conversions, so layers are tried out, not in.
    for site in sites:
        others = [other for other in sites if other != site]
        inside, outside = latencies_ms([*map(calibrated.graphs, (sites, others))], data.frame, 5)
        if outside <= inside:
            sites = keep_only(others, "it is no quicker in integers")

    least = accuracy(plain, work.module, data) - tolerance
    if accuracy(calibrated.graphs(sites), work.module, data) < least:
        sites = _by_harm(calibrated, sites, data, rows)
        while sites and accuracy(calibrated.graphs(sites), work.module, data) < least:
            sites = keep_only(sites[: 3 * len(sites) // 4], "it costs accuracy in integers")

    before, after = latencies_ms([plain, calibrated.graphs(sites)], data.frame)
    if after > (1 - _LEAST_GAIN) * before:
        sites = keep_only([], "the network is no quicker in integers")
    return work.finished(calibrated.graphs(sites) if sites else None)


def _by_harm(calibrated: Calibrated, sites: list[Site], data: Data, rows: np.ndarray) -> list[Site]:
    """By how far each alone moves the outputs, least first."""

    def outputs(chosen: list[Site]) -> np.ndarray:
        return np.concatenate(list(run_stages(calibrated.graphs(chosen), data.images(rows[:32]))))

    exact = outputs([])
    return sorted(sites, key=lambda site: float(np.square(outputs([site]) - exact).sum()))
