"""Nested codes: each bit halves the interval of one column, so any prefix is a code too."""

import struct
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from weebill.errors import CodeError
from weebill.model.arrays import Bytes, Floats, Positions

DEEPEST = 6  # bits a column
_SPREAD = 1.6  # edges at the quantiles of a normal this much wider come near the least error
_WORTHS = 2 ** np.arange(DEEPEST, dtype=np.uint8)  # of binary digits
_HEADER = struct.Struct("<4sB")
HEADER_BYTES = _HEADER.size


class Cells(NamedTuple):
    """A binary tree of intervals on a standard normal. Node 1 is the root; n has 2n and 2n + 1."""

    edges: Floats  # between the leaves
    means: Floats  # by node
    errors: Floats  # mean squared, by depth


@cache
def cells() -> Cells:
    from statistics import NormalDist  # slow to import, and predicting needs no codes

    normal, leaves = NormalDist(), 2**DEEPEST
    edges = [_SPREAD * normal.inv_cdf(leaf / leaves) for leaf in range(1, leaves)]
    below = np.array([0, *map(normal.cdf, edges), 1])
    density = np.array([0, *map(normal.pdf, edges), 0])
    means, errors = [np.zeros(1)], []
    for depth in range(DEEPEST + 1):
        masses = np.diff(below[:: leaves >> depth])
        means.append(-np.diff(density[:: leaves >> depth]) / masses)
        errors.append(1 - masses @ means[-1] ** 2)
    return Cells(*(np.array(part, np.float32) for part in (edges, np.concatenate(means), errors)))


@dataclass(frozen=True)
class Quantizer:
    centres: tuple[float, ...]  # by column
    scales: tuple[float, ...]
    schedule: tuple[int, ...]  # the column that each bit refines

    def __post_init__(self) -> None:
        if len(self.centres) != len(self.scales) or not self.schedule or len(self.schedule) % 8:
            raise ValueError("a quantizer's lengths disagree")
        if not 0 <= min(self.schedule) <= max(self.schedule) < len(self.scales):
            raise ValueError("a code's bit names no column")
        if np.bincount(self.schedule).max() > DEEPEST or min(self.scales) <= 0:
            raise ValueError("a column has too many bits, or no scale")

    @property
    def longest(self) -> int:
        """Bytes of the whole code, which the gallery stores."""
        return len(self.schedule) // 8

    def columns(self, length: int) -> int:
        """How many columns a code of `length` bytes draws on."""
        return max(self.schedule[: 8 * length]) + 1

    def reach(self, column: int) -> tuple[np.float32, np.float32]:
        """The least and the greatest value that the whole code can give a column."""
        extreme = cells().means[2 ** (self.schedule.count(column) + 1) - 1] * self.scales[column]
        return self.centres[column] - extreme, self.centres[column] + extreme

    def encode(self, embeddings: Floats, length: int) -> Bytes:
        centres, scales, schedule, masks = self._arrays
        columns = embeddings.shape[1]
        standard = (embeddings - centres[:columns]) / scales[:columns]
        leaves = cells().edges.searchsorted(standard).astype(np.uint8)
        return np.packbits(leaves.take(schedule[: 8 * length], 1) & masks[: 8 * length], axis=1)

    def decode(self, codes: Bytes) -> Floats:
        """Embeddings, as wide as codes of this length reach; of one bare code, one."""
        length = codes.shape[-1]
        sources, roots = self._places(length)
        # With the codes along the last axis, picking a bit copies a whole row.
        digits = np.unpackbits(codes, -1, 8 * length + 1).T.take(sources, 0)
        paths = np.einsum("d,d...", _WORTHS, digits).T if codes.ndim > 1 else _WORTHS.dot(digits)
        embeddings: Floats = self._values.take(np.add(paths, roots, order="C"))
        return embeddings

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Positions, Bytes]:
        """Centres, scales, schedule, and where each bit lies in the number of its column's leaf."""
        next_masks = [2 ** (DEEPEST - 1)] * len(self.scales)
        masks = []
        for column in self.schedule:
            masks.append(next_masks[column])
            next_masks[column] //= 2
        centres, scales = np.array([self.centres, self.scales], np.float32)
        return centres, scales, np.array(self.schedule), np.array(masks, np.uint8)

    @cached_property
    def _values(self) -> Floats:
        """Columns x nodes."""
        centres, scales, _, _ = self._arrays
        return cells().means * scales[:, None] + centres[:, None]

    @cached_property
    def _known_places(self) -> dict[int, tuple[Positions, Positions]]:
        return {}

    def _places(self, length: int) -> tuple[Positions, Positions]:
        """Which bit is each binary digit of a column's path, and its place in `_values` at path 0.

        A digit that the code does not reach is the zero past its end.
        """
        if length not in self._known_places:
            schedule, masks = (array[: 8 * length] for array in self._arrays[2:])
            reached = np.bincount(schedule)
            sources = np.full((DEEPEST, len(reached)), 8 * length)
            digits = _WORTHS.searchsorted(masks) - (DEEPEST - reached[schedule])
            sources[digits, schedule] = np.arange(len(schedule))
            roots = 2**reached + len(cells().means) * np.arange(len(reached))
            self._known_places[length] = sources, roots
        return self._known_places[length]


class Code(NamedTuple):
    """A code as it travels: it names its model and its exit."""

    tag: bytes  # the first four bytes of the model's fingerprint
    exit: int
    bits: bytes

    def to_bytes(self) -> bytes:
        return _HEADER.pack(self.tag, self.exit) + self.bits

    @staticmethod
    def from_bytes(message: bytes) -> "Code":
        if len(message) <= HEADER_BYTES:
            raise CodeError(f"a code of {len(message)} bytes; the least is {HEADER_BYTES + 1}")
        tag, exit_number = _HEADER.unpack_from(message)
        return Code(tag, exit_number, bytes(message[HEADER_BYTES:]))
