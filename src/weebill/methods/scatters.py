"""Scatter matrices of classes and of neighbour graphs. Nothing here is held n x n."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from weebill.methods.blocks import runs

Matrix = NDArray[np.floating[Any]]
Positions = NDArray[np.intp]

# Past this many candidates, neighbours are sought among an even sample of them.
MOST_CANDIDATES = 4096
_BLOCK_ROWS = 2048


def blocks(count: int) -> list[slice]:
    return runs(count, _BLOCK_ROWS)


def class_means(X: Matrix, y: Positions) -> Matrix:
    """`y` numbers the classes from 0; one with no rows has a mean of zero."""
    shares = (1 / np.bincount(y)[y]).astype(X.dtype)
    return np.asarray(sparse.csr_array((shares, (y, np.arange(len(y))))) @ X)


def within_scatter(X: Matrix, y: Positions) -> Matrix:
    """Sum over samples of (x - its class mean)(x - its class mean)'."""
    means = class_means(X, y)
    scatter = np.zeros((X.shape[1], X.shape[1]))
    for rows in blocks(len(X)):
        residuals = X[rows] - means[y[rows]]
        scatter += residuals.T @ residuals
    return scatter


def between_scatter(X: Matrix, y: Positions) -> Matrix:
    """Sum over classes of n_k (class mean - mean)(class mean - mean)'."""
    counts = np.bincount(y)
    means = class_means(X, y).astype(np.float64)
    offsets = (means - counts @ means / len(y)) * np.sqrt(counts)[:, None]
    return np.asarray(offsets.T @ offsets)


def pair_scatter(X: Matrix, pairs: Positions, weights: Matrix) -> Matrix:
    """Sum of w (x_i - x_j)(x_i - x_j)' over both orders of each pair. Weights are not negative."""
    scatter = np.zeros((X.shape[1], X.shape[1]))
    for rows in blocks(len(pairs)):
        differences = X[pairs[rows, 0]] - X[pairs[rows, 1]]
        differences *= np.sqrt(2 * weights[rows, None])
        scatter += differences.T @ differences
    return scatter


def pair_distances(X: Matrix, pairs: Positions) -> Matrix:
    distances = np.empty(len(pairs))
    for rows in blocks(len(pairs)):
        distances[rows] = np.linalg.norm(X[pairs[rows, 0]] - X[pairs[rows, 1]], axis=1)
    return distances


@dataclass(frozen=True)
class NeighbourGraphs:
    """Each pair (i, j) stands once, with i < j, when either is a neighbour of the other."""

    within: Positions
    between: Positions
    farthest: float  # the largest distance between two samples


def neighbour_graphs(X: Matrix, y: Positions, k_within: int, k_between: int) -> NeighbourGraphs:
    """Join each sample to its nearest of the same class, and to its nearest of other classes."""
    by_class = np.argsort(y, kind="stable")
    within, between, farthest = [], [], 0.0
    for members in np.split(by_class, np.cumsum(np.bincount(y))[:-1]):
        for queries, candidates, squares in _squared_distances(X, members):
            squares[queries[:, None] == candidates] = np.inf
            within.append(_nearest_pairs(squares, queries, candidates, k_within))
    for queries, candidates, squares in _squared_distances(X, by_class):
        farthest = max(farthest, float(squares.max()))
        squares[y[queries, None] == y[candidates]] = np.inf
        between.append(_nearest_pairs(squares, queries, candidates, k_between))
    return NeighbourGraphs(_undirected(within), _undirected(between), farthest**0.5)


def _squared_distances(X: Matrix, rows: Positions) -> Iterator[tuple[Positions, Positions, Matrix]]:
    count = min(len(rows), MOST_CANDIDATES)
    candidates = rows[np.linspace(0, len(rows) - 1, count).round().astype(np.intp)]
    references = X[candidates]
    reference_squares = np.vecdot(references, references)
    references *= -2
    for block in blocks(len(rows)):
        queries = X[rows[block]]
        squares = queries @ references.T
        squares += reference_squares
        squares += np.vecdot(queries, queries)[:, None]
        yield rows[block], candidates, squares


def _nearest_pairs(squares: Matrix, queries: Positions, candidates: Positions, k: int) -> Positions:
    rows = np.arange(len(queries))
    pairs = []
    for _ in range(k):  # k is 1 in the paper, and an argmin is far quicker than a partition
        nearest = squares.argmin(axis=1)
        found = np.isfinite(squares[rows, nearest])
        pairs.append(np.column_stack([queries, candidates[nearest]])[found])
        squares[rows, nearest] = np.inf
    return np.concatenate(pairs)


def _undirected(pairs: list[Positions]) -> Positions:
    return np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0)
