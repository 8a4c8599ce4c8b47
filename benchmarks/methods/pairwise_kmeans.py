"""The peer of intersection k-means: one pass that evaluates the kernel pair by pair.

It is compiled, vectorised and threaded, and its data is aligned. `tile` samples share each trip
through the others; 1 is the textbook loop.
"""

import numpy as np

from weebill.methods.blocks import runs
from weebill.methods.compiled import aligned, in_threads, kernel


def cluster_sums(
    X: np.ndarray, labels: np.ndarray, rows: int, tile: int, threads: int
) -> np.ndarray:
    """The kernel of each of the first `rows` samples, summed over each cluster."""
    X, sums = aligned(X), np.zeros((rows, labels.max() + 1))
    in_threads(
        lambda block: _add_pairs(X[block], X, labels, sums[block]),
        runs(rows, tile),
        threads,
    )
    return sums


def one_pass(X: np.ndarray, labels: np.ndarray, threads: int) -> np.ndarray:
    sums, sizes = cluster_sums(X, labels, len(X), 32, threads), np.bincount(labels)
    squared_lengths = np.bincount(labels, sums[np.arange(len(X)), labels]) / sizes**2
    return (squared_lengths - 2 * sums / sizes).argmin(axis=1)


@kernel
def _add_pairs(rows: np.ndarray, X: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for other in range(len(X)):
        for row in range(len(rows)):
            total = np.float32(0)
            for feature in range(X.shape[1]):
                x, z = rows[row, feature], X[other, feature]
                total += x if x < z else z
            sums[row, labels[other]] += total
