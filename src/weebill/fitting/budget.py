"""Limits on a model, and how its file's bytes are shared between stages and projections."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from weebill.errors import BudgetError
from weebill.fitting.heads import LEAD_COLUMNS
from weebill.model.archive import deflate
from weebill.units import show_bytes

FEWEST_COLUMNS = LEAD_COLUMNS + 4
_MOST_COLUMNS = 256
_SPARE_COLUMNS = 48  # beyond what the known classes span, for classes enrolled later
# What advice allows beyond a measurement, which the next one will not repeat.
_SIZE_ROOM, _LATENCY_ROOM, _MEMORY_ROOM = 1.03, 1.4, 1.2
_MEMORY_NOISE = 500_000
_USUAL_LABEL_BYTES = 12


class Cost(NamedTuple):
    size: int = 0
    latency_ms: float = 0  # on this machine
    memory: int = 0


class OverBudget(BudgetError):
    """`excess` is the product of each exceeded limit's ratio: the lower, the nearer the miss."""

    def __init__(self, needs: str, advice: str = "", excess: float = math.inf) -> None:
        super().__init__(f"{needs}; try {advice}" if advice else needs)
        self.needs, self.excess = needs, excess


@dataclass(frozen=True)
class Budget:
    """None means no limit."""

    size: int | None = None  # bytes of the model file
    latency_ms: float | None = None  # on this machine
    memory: int | None = None
    uplink: int | None = None
    seconds: float | None = None  # for the whole fit
    slowdown: float = 1  # of the device, against this machine
    label_bytes: int = 0  # of the file, that the classes' names take

    @property
    def stated(self) -> dict[str, float]:
        """What the user set, for the model's notes."""
        limits = asdict(replace(self, label_bytes=0))
        return {name: limit for name, limit in limits.items() if limit}

    def refusal(self, cost: Cost) -> OverBudget | None:
        """Names every limit that `cost` exceeds, and for each a value that would do."""
        overs = []
        if self.size and cost.size > self.size:
            advice = f"--max-size {_rounded_up(_SIZE_ROOM * cost.size / 1e3)}KB"
            overs.append((cost.size / self.size, show_bytes(cost.size), advice))
        if self.latency_ms and cost.latency_ms > self.latency_ms:
            there = cost.latency_ms * self.slowdown
            advice = f"--max-latency {_rounded_up(_LATENCY_ROOM * there)}ms"
            overs.append((cost.latency_ms / self.latency_ms, f"{_rounded_up(there)} ms", advice))
        if self.memory and cost.memory > self.memory:
            enough = _MEMORY_ROOM * cost.memory + _MEMORY_NOISE
            advice = f"--max-memory {_rounded_up(enough / 1e6)}MB"
            overs.append(
                (cost.memory / self.memory, f"{show_bytes(cost.memory)} of memory", advice)
            )
        if not overs:
            return None
        ratios, needs, options = zip(*overs, strict=True)
        return OverBudget(f"needs {' and '.join(needs)}", " ".join(options), math.prod(ratios))


def _rounded_up(value: float) -> str:
    """To two digits, and never with an exponent."""
    places = 1 - math.floor(math.log10(value))
    return f"{math.ceil(value * 10**places) / 10**places:.{max(places, 0)}f}"


def deflated_bytes(stages: Sequence[bytes]) -> int:
    return sum(len(deflate(stage)) for stage in stages)


def stage_allowance(
    budget: Budget, feature_widths: Sequence[int], classes: int, ordered: bool = False
) -> int | None:
    """The bytes that deflated stages may take and still leave their exits enough columns."""
    if budget.size is None:
        return None
    columns = _columns(feature_widths, classes, ordered, LEAD_COLUMNS + min(classes + 7, 32))
    long_labels = max(0, budget.label_bytes - _USUAL_LABEL_BYTES * classes)
    return budget.size - long_labels - _head_bytes(feature_widths, columns, classes, ordered)


def has_room(
    budget: Budget, stages: Sequence[bytes], feature_widths: Sequence[int], classes: int
) -> bool:
    allowance = stage_allowance(budget, feature_widths, classes)
    return allowance is None or deflated_bytes(stages) <= allowance


def plan_columns(
    feature_widths: Sequence[int], classes: int, ordered: bool, room: float, rank: int
) -> list[int] | None:
    """Each exit's columns: as many as are of use and fit in `room` bytes. None if too few do."""
    limit = _MOST_COLUMNS if ordered else min(rank, _MOST_COLUMNS)
    for most in range(max(LEAD_COLUMNS + limit, FEWEST_COLUMNS), FEWEST_COLUMNS - 1, -1):
        columns = _columns(feature_widths, classes, ordered, most)
        if _head_bytes(feature_widths, columns, classes, ordered) <= room:
            return columns
    return None


def _columns(feature_widths: Sequence[int], classes: int, ordered: bool, most: int) -> list[int]:
    wanted = list(feature_widths)
    if not ordered:
        early = min(max(classes + 7, 24), 64)
        last = max(min(classes - 1 + _SPARE_COLUMNS, 128), classes, 64)
        wanted = [*[early] * (len(wanted) - 1), last]
    pairs = zip(feature_widths, wanted, strict=True)
    return [max(min(LEAD_COLUMNS + min(pair), most), FEWEST_COLUMNS) for pair in pairs]


def _head_bytes(
    feature_widths: Sequence[int], columns: Sequence[int], classes: int, ordered: bool
) -> int:
    """An estimate of all but the stages, deflated. The saved file has the last word."""
    total = 900 + _USUAL_LABEL_BYTES * classes
    for features, count in zip(feature_widths, columns, strict=True):
        weights = 3 * count if ordered else 0.92 * (count + 1) * features
        total += round(1000 + weights + count * (1.85 * classes + 20))
    return total
