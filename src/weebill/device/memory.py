"""How much memory this process may still take, and handing back what it has freed."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from weebill.cgroups import Cgroup, enclosing

_NO_LIMIT = 2**60  # version 1 writes a number near 2**63, where version 2 writes "max"


class _Layout(NamedTuple):
    """The file names, and the keys in `memory.stat`, of one version of cgroups."""

    limits: tuple[str, ...]
    usage: str
    inactive: str
    active: str
    mapped: str


_VERSION_1 = _Layout(
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    "total_inactive_file",
    "total_active_file",
    "total_mapped_file",
)
_VERSION_2 = _Layout(
    ("memory.max", "memory.high"),
    "memory.current",
    "inactive_file",
    "active_file",
    "file_mapped",
)
_LAYOUTS = {1: _VERSION_1, 2: _VERSION_2}


class FreeMemory:
    """Call it for the least of what the machine and each enclosing cgroup have left, in bytes.

    `root` holds the `proc` and `sys` folders.
    """

    def __init__(self, root: Path = Path("/")) -> None:
        self._groups = [
            group
            for group in enclosing("memory", root)
            if group.read(_LAYOUTS[group.version].usage)
        ]

    def __call__(self) -> int:
        return max(0, min([psutil.virtual_memory().available, *map(_left_in, self._groups)]))


def _left_in(group: Cgroup) -> int:
    layout = _LAYOUTS[group.version]
    texts = map(group.read, layout.limits)
    limit = min((int(text) for text in texts if text.isdigit()), default=_NO_LIMIT)
    if limit >= _NO_LIMIT:
        return limit
    counts = dict(line.split() for line in group.read("memory.stat").splitlines())
    inactive, active, mapped = (
        int(counts.get(key, 0)) for key in (layout.inactive, layout.active, layout.mapped)
    )
    # Usage counts cached files, which the kernel drops on demand unless programs run from them.
    droppable = max(inactive, inactive + active - mapped)
    return limit - int(group.read(layout.usage) or 0) + droppable


def give_back() -> None:
    """Return freed memory to the system. The allocator would keep most of a dropped stage."""
    _trimmer()()


@cache
def _trimmer() -> Callable[[], object]:
    library = None if sys.platform == "win32" else ctypes.CDLL(None)
    if library and hasattr(library, "malloc_trim"):
        return lambda: library.malloc_trim(0)
    if library and hasattr(library, "malloc_zone_pressure_relief"):
        return lambda: library.malloc_zone_pressure_relief(None, 0)
    return lambda: None  # Windows and musl return large blocks at once
