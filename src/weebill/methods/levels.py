"""Non-negative features as small whole numbers, which can index a lookup table."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from weebill.errors import DataError
from weebill.methods.blocks import row_blocks
from weebill.methods.checks import Array, Matrix, dense

_SAMPLED_ROWS = 2000
_OUTLIER = 8  # times the 99th percentile of the rows' sizes
_LEAST_SPREAD = 0.2  # the features' ranges, as a share of their largest values


class LevelRows(NamedTuple):
    """Compressed sparse rows, in types that a kernel indexes with at no cost."""

    starts: Array
    features: Array
    levels: Array

    @classmethod
    def of(cls, levels: Matrix) -> "LevelRows":
        if sparse.issparse(levels):
            return cls(
                levels.indptr.astype(np.uint64), levels.indices.astype(np.uint32), levels.data
            )
        features, values = [], []
        for block in row_blocks(*levels.shape):
            cells = np.flatnonzero(levels[block] > 0)
            features.append(cells.astype(np.uint32) % np.uint32(levels.shape[1]))
            values.append(levels[block].take(cells))
        starts = np.concatenate([[0], np.count_nonzero(levels, axis=1).cumsum()])
        return cls(starts.astype(np.uint64), np.concatenate(features), np.concatenate(values))

    def take(self, samples: Array, features: int) -> Array:
        """Some rows, with their zeros."""
        taken = np.zeros((len(samples), features), np.uint16)
        for row, start, stop in zip(
            taken, self.starts[samples], self.starts[samples + 1], strict=True
        ):
            row[self.features[start:stop]] = self.levels[start:stop]
        return taken


class Grid(NamedTuple):
    """Levels 0 to `top`, `step` apart. Larger values count as the top."""

    step: float
    top: int

    @classmethod
    def spanning(cls, X: Matrix, ceiling: float, top: int, highest_count: int) -> "Grid":
        """Whole numbers up to `highest_count` stay as they are, so that nothing is lost."""
        values = sample_values(X)
        if ceiling <= highest_count and np.array_equal(values, np.rint(values)):
            return cls(1.0, max(1, int(np.ceil(ceiling))))
        return cls(ceiling / top, top)

    def rows(self, X: Matrix) -> LevelRows:
        if sparse.issparse(X):
            return LevelRows.of(
                sparse.csr_array((self._round(X.data), X.indices, X.indptr), X.shape)
            )
        return LevelRows.of(
            np.concatenate([self._round(X[block]) for block in row_blocks(*X.shape)])
        )

    def _round(self, values: Array) -> Array:
        return np.asarray(np.rint(np.minimum(values, self.top * self.step) / self.step), np.uint16)


def feature_ceilings(X: Matrix) -> Array:
    """Each feature's largest value.

    Freak rows would squeeze the rest into level 0, so they are scaled down to an ordinary sum.
    Leaving them out would erase the features that only a rare class has.
    """
    sums = X @ np.ones(X.shape[1], X.dtype)
    if (freaks := are_freaks(sums)).any():
        X = X * (np.minimum(sums, sums[~freaks].max()) / np.where(sums > 0, sums, 1))[:, None]
    return dense(X.max(axis=0)).ravel()


def are_freaks(sizes: Array) -> Array:
    return np.asarray(sizes > (_OUTLIER * np.quantile(sizes, 0.99, method="lower") or np.inf))


def require_spread(X: Matrix, receiver: str) -> None:
    """Levels start at zero, so values that all lie far above it would share too few."""
    for rows in (sample_rows(X), X):
        highest, lowest = rows.max(axis=0).sum(), rows.min(axis=0).sum()
        if highest - lowest > _LEAST_SPREAD * highest:
            return
    if highest > lowest:
        raise DataError(
            f"{receiver} received features that vary by {1 - lowest / highest:.2%} of their size, "
            f"and resolves {_LEAST_SPREAD:.0%} or more: put MinMaxScaler(clip=True) before it"
        )


def sample_rows(X: Matrix) -> Matrix:
    return X[:: max(1, X.shape[0] // _SAMPLED_ROWS)]


def sample_values(X: Matrix) -> Array:
    """The non-zero values of evenly spaced rows, or of all rows if those have none."""
    for rows in (sample_rows(X), X):
        values = rows.data if sparse.issparse(rows) else rows
        if (found := values[values > 0]).size:
            return np.asarray(found)
    return np.ones(1)
