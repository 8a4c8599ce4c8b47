"""The classes that a model knows, with their prototypes as sums and counts."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from weebill.errors import DataError
from weebill.images import UNKNOWN
from weebill.images.collection import composed
from weebill.model.arrays import Floats, Positions, unit
from weebill.model.fields import whole, wholes

LONGEST_LABEL = 255
# No control character, and no half of a surrogate pair, which UTF-8 can't carry.
_LABEL = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{LONGEST_LABEL}}}")
BLOCK_ROWS = 512  # of embeddings at a time: fresh memory for more costs as much as the arithmetic
_MOST_EXAMPLES = 2**40  # of a class


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]  # sorted
    counts: NDArray[np.int64]
    sums: tuple[NDArray[np.float64], ...]  # classes x columns, for each exit
    revision: int

    @staticmethod
    def empty(widths: Sequence[int]) -> "Classes":
        return Classes((), np.zeros(0, np.int64), tuple(np.zeros((0, w)) for w in widths), 0)

    def updated(
        self, labels: Sequence[str], embeddings: Sequence[Floats], sign: int = 1
    ) -> "Classes":
        """With examples added, or with `sign` -1 taken away. A class left with none goes.

        `embeddings` holds, for each exit, the examples' whole codes decoded.
        """
        names = sorted({*self.names, *labels})
        position = {name: number for number, name in enumerate(names)}
        old = np.fromiter(map(position.__getitem__, self.names), np.intp)
        rows = np.fromiter(map(position.__getitem__, labels), np.intp)
        counts = sign * np.bincount(rows, minlength=len(names))
        counts[old] += self.counts
        sums = []
        for previous, embedding in zip(self.sums, embeddings, strict=True):
            if tuple(names) == self.names:
                total = previous.copy()
            else:
                total = np.zeros((len(names), embedding.shape[1]))
                total[old] = previous
            for start in range(0, len(rows), BLOCK_ROWS):
                block = slice(start, start + BLOCK_ROWS)
                changed, terms = _sums_by_class(rows[block], embedding[block])
                total[changed] += sign * terms
            sums.append(total)
        grown = Classes(tuple(names), counts, tuple(sums), self.revision + 1)
        return grown._keeping(counts > 0)

    def without(self, labels: Collection[str]) -> "Classes":
        kept = np.array([name not in labels for name in self.names], bool)
        return Classes(self.names, self.counts, self.sums, self.revision + 1)._keeping(kept)

    def _keeping(self, kept: NDArray[np.bool_]) -> "Classes":
        if kept.all():
            return self
        names = tuple(compress(self.names, kept.tolist()))
        return Classes(names, self.counts[kept], tuple(s[kept] for s in self.sums), self.revision)

    def to_bytes(self) -> bytes:
        header = {"revision": self.revision, "names": self.names, "counts": self.counts.tolist()}
        means = np.hstack(self.sums) / self.counts[:, None]
        return json.dumps(header).encode() + b"\n" + means.astype("<f2").tobytes()

    @staticmethod
    def from_bytes(content: bytes, widths: Sequence[int]) -> "Classes":
        line, _, numbers = content.partition(b"\n")
        header = json.loads(line)
        names = tuple(header["names"])
        counts = np.array(wholes(header["counts"], 1, _MOST_EXAMPLES), np.int64)
        means = np.frombuffer(numbers, "<f2").reshape(len(names), sum(widths)).astype(np.float64)
        if not all(map(_LABEL.fullmatch, names)) or len(set(names)) < len(names):
            raise ValueError("class names must be distinct, short and on one line")
        if len(counts) != len(names) or not np.isfinite(means).all():
            raise ValueError("a class has no examples, or a prototype is not finite")
        means *= counts[:, None]
        sums = np.split(means, np.cumsum(widths)[:-1], axis=1)
        return Classes(names, counts, tuple(sums), whole(header["revision"]))


def _sums_by_class(rows: Positions, embeddings: Floats) -> tuple[Positions, NDArray[np.float64]]:
    order = rows.argsort(kind="stable")
    classes, starts = np.unique(rows[order], return_index=True)
    # Column 0, familiarity, is averaged as it is; the rest are a direction.
    terms = np.column_stack([embeddings[:, 0], unit(embeddings[:, 1:])])[order]
    return classes, np.add.reduceat(terms, starts, dtype=np.float64)


def is_label(text: str) -> bool:
    return _LABEL.fullmatch(text) is not None


def clean_label(label: str, allow_unknown: bool = False) -> str:
    """The label as folders and tables would give it, if it can name a class."""
    label = composed(label)
    if not label.strip() or not is_label(label):
        raise DataError(
            f"the label {label[:40]!r} must be 1 to {LONGEST_LABEL} characters on one line"
        )
    if label == UNKNOWN and not allow_unknown:
        raise DataError(f"{UNKNOWN} is no class: put such images in the data, and fit again")
    return label
