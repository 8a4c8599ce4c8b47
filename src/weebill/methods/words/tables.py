"""Lookup tables of the intersection kernel between codewords and any sample (Eq. 23).

A search is bound by memory, so it first adds up a 16-bit copy of the table. Only when rounding
could have changed the winner are the close words compared exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from weebill.methods.blocks import runs
from weebill.methods.checks import Array
from weebill.methods.compiled import aligned_zeros, in_threads, kernel, kernel_part
from weebill.methods.levels import LevelRows

_VECTOR = 32  # 16-bit values in a cache line


class Cells(NamedTuple):
    """For each sample, the table rows that its non-zero features select."""

    starts: Array
    rows: Array


class Layout(NamedTuple):
    """A table has a row for each level that a feature reached in training, from 1 up.

    Row 0 is all zeros. Above a feature's top level the kernel is constant, so nothing is lost.
    """

    firsts: Array
    tops: Array

    @classmethod
    def of(cls, rows: LevelRows, features: int) -> "Layout":
        tops = np.zeros(features, np.uint16)
        np.maximum.at(tops, rows.features, rows.levels)
        return cls((np.cumsum(tops) - tops + 1).astype(np.uint32), tops)

    def cells(self, rows: LevelRows) -> Cells:
        cells = np.empty(len(rows.levels), np.uint32)
        _locate(rows, self, cells)
        return Cells(rows.starts, cells)

    def table(self, words: int, dtype: type) -> Array:
        return aligned_zeros((int(self.tops.sum()) + 1, words + -words % _VECTOR), dtype)


class Codewords(NamedTuple):
    """A sample goes to the word with the least `offsets - gains * sum of its table rows`."""

    layout: Layout
    table: Array  # rows x words, padded to whole vectors
    offsets: Array
    gains: Array
    coarse: Array

    @classmethod
    def of(cls, layout: Layout, table: Array, offsets: Array, gains: Array) -> "Codewords":
        return cls(layout, table, offsets, gains, _coarse(layout, table, offsets, gains))

    @classmethod
    def of_weights(
        cls, rows: LevelRows, features: int, words: Array, weights: Array
    ) -> "Codewords":
        """Each word is the weighted sum of its samples, and the largest kernel value wins."""
        layout, count = Layout.of(rows, features), int(words.max()) + 1
        counts, table = layout.table(count, np.float32), layout.table(count, np.float32)
        _count(layout.cells(rows), np.arange(len(words)), words, weights.astype(np.float32), counts)
        _integrate(layout, counts, table, np.zeros((2, table.shape[1])))
        return cls.of(layout, table, np.zeros(count), np.ones(count))

    def nearest(self, cells: Cells, n_threads: int | None) -> Array:
        words = np.empty(len(cells.starts) - 1, np.intp)

        def fill(block: slice) -> None:
            sums = aligned_zeros(self.coarse.shape[1:], np.uint16)
            _nearest(self, cells, block.start, sums, words[block])

        in_threads(fill, runs(len(words), 4096), n_threads)
        return words

    def only(self, words: Array) -> "Codewords":
        table = self.layout.table(len(words), self.table.dtype.type)
        table[:, : len(words)] = self.table[:, words]
        return Codewords.of(self.layout, table, self.offsets[words], self.gains[words])


def _coarse(layout: Layout, table: Array, offsets: Array, gains: Array) -> Array:
    """Merits, scaled so that no sum overflows and rounded down. A last row holds the offsets."""
    count, width = len(offsets), table.shape[1]
    top_rows = (layout.firsts + layout.tops - 1)[layout.tops > 0]
    head_starts = np.maximum(offsets[np.isfinite(offsets)].max() - offsets, 0)
    scale = 65000 / ((head_starts + gains * table[top_rows, :count].sum(axis=0)).max() or 1)
    coarse = aligned_zeros((len(table) + 1, width), np.uint16)
    _scale(table, np.pad(scale * gains, (0, width - count)), coarse)
    coarse[-1, :count] = scale * head_starts
    return coarse


class Tally:
    """Histograms of each cluster's members, updated only for the samples that moved."""

    def __init__(self, rows: LevelRows, features: int, clusters: int) -> None:
        self._layout = Layout.of(rows, features)
        self.cells = self._layout.cells(rows)
        # No sum of table rows exceeds the sum of all levels.
        self._dtype = np.int32 if rows.levels.sum(dtype=np.int64) < 2**31 else np.int64
        self._counts = self._layout.table(clusters, self._dtype)
        self._clusters = clusters
        self._labels = np.full(len(rows.starts) - 1, -1)

    def means(self, labels: Array) -> Codewords:
        """The clusters' means. A label of -1 leaves a sample out."""
        moved = np.flatnonzero(labels != self._labels)
        for clusters, change in ((self._labels, -1), (labels, 1)):
            samples = moved[clusters[moved] >= 0]
            _count(
                self.cells,
                samples,
                clusters,
                np.full(len(labels), change, self._dtype),
                self._counts,
            )
        self._labels = labels
        table = self._layout.table(self._clusters, self._dtype)
        totals = np.zeros((2, table.shape[1]))
        _integrate(self._layout, self._counts, table, totals)
        sizes = np.bincount(labels[labels >= 0], minlength=self._clusters)
        shares = 1 / np.maximum(sizes, 1)
        squared_lengths = np.where(sizes > 0, totals[1, : self._clusters] * shares**2, np.inf)
        return Codewords.of(self._layout, table, squared_lengths, 2 * shares)


@kernel
def _locate(rows: LevelRows, layout: Layout, cells: Array) -> None:
    for entry, feature in enumerate(rows.features):
        level = min(rows.levels[entry], layout.tops[feature])
        cells[entry] = layout.firsts[feature] + level - 1 if level else 0


@kernel
def _count(cells: Cells, samples: Array, words: Array, weights: Array, counts: Array) -> None:
    for sample in samples:
        word, weight = words[sample], weights[sample]
        for row in cells.rows[cells.starts[sample] : cells.starts[sample + 1]]:
            counts[row, word] += weight


@kernel
def _integrate(layout: Layout, counts: Array, table: Array, totals: Array) -> None:
    """Two running sums: the members at or above each level, then the kernel up to each level.

    The squares of the first add up to each word's squared length, in `totals[1]`.
    """
    above, squares = totals[0], totals[1]
    for feature, top in enumerate(layout.tops):
        first = np.int64(layout.firsts[feature])
        above[:] = 0
        for row in range(first + top - 1, first - 1, -1):
            for word in range(len(above)):
                above[word] += counts[row, word]
                squares[word] += above[word] * above[word]
                table[row, word] = above[word]
        for row in range(first + 1, first + top):
            current, below = table[row], table[row - 1]
            for word in range(len(above)):
                current[word] += below[word]


@kernel
def _scale(table: Array, factors: Array, coarse: Array) -> None:
    for row in range(len(table)):
        exact, rounded = table[row], coarse[row]
        for word in range(len(factors)):
            rounded[word] = np.int32(exact[word] * factors[word])


@kernel
def _nearest(words: Codewords, cells: Cells, first: int, sums: Array, out: Array) -> None:
    for position in range(len(out)):
        rows = cells.rows[cells.starts[first + position] : cells.starts[first + position + 1]]
        _add_up(words.coarse, rows, sums)
        most = np.uint16(0)
        for word in range(len(sums)):
            most = max(most, sums[word])
        # Each row lost less than 1 to rounding.
        bar = np.uint16(max(int(most) - len(rows) - 2, 0))
        rivals, best = np.uint32(0), np.uint32(0)
        for word in range(len(words.offsets)):
            rivals = np.uint32(rivals + (sums[word] >= bar))
            best = np.uint32(best + (np.uint32(word) if sums[word] >= bar else np.uint32(0)))
        out[position] = best if rivals == 1 else _best_of(words, rows, sums, bar)


@kernel_part
def _add_up(coarse: Array, rows: Array, sums: Array) -> None:
    for k in range(len(sums)):
        sums[k] = coarse[-1, k]
    # Eight rows at a time, so that the sums are loaded and stored an eighth as often.
    for at in range(0, len(rows), 8):
        a, b = coarse[_row(rows, at)], coarse[_row(rows, at + 1)]
        c, d = coarse[_row(rows, at + 2)], coarse[_row(rows, at + 3)]
        e, f = coarse[_row(rows, at + 4)], coarse[_row(rows, at + 5)]
        g, h = coarse[_row(rows, at + 6)], coarse[_row(rows, at + 7)]
        for k in range(len(sums)):
            sums[k] += a[k] + b[k] + c[k] + d[k] + e[k] + f[k] + g[k] + h[k]


@kernel_part
def _row(rows: Array, at: int) -> Any:
    return rows[at] if at < len(rows) else np.uint32(0)


@kernel_part
def _best_of(words: Codewords, rows: Array, sums: Array, bar: Any) -> int:
    best, least = 0, np.inf
    for word in range(len(words.offsets)):
        if sums[word] >= bar:
            total = 0.0
            for row in rows:
                total += words.table[row, word]
            cost = words.offsets[word] - words.gains[word] * total
            if cost < least:
                best, least = word, cost
    return best
