"""Exact search among a gallery's examples."""

import numpy as np

from weebill.model.arrays import Floats, Positions, unit
from weebill.model.matching import NEIGHBOURS, Neighbours
from weebill.model.queries import take_greatest

_BLOCK_VALUES = 2**22


def directions(embeddings: Floats, columns: int) -> Floats:
    """What is compared, when a query has this many columns."""
    return unit(embeddings[:, 1:columns])


def nearest(queries: Floats, examples: Floats, count: int = NEIGHBOURS) -> tuple[Positions, Floats]:
    """The rows of `examples` most like each query, nearest first, and their cosines.

    Both arguments are `directions`.
    """
    count = min(count, len(examples))
    found = np.empty((len(queries), count), np.intp)
    cosines = np.empty(found.shape, np.float32)
    step = max(1, _BLOCK_VALUES // len(examples))
    for start in range(0, len(queries), step):
        block = slice(start, start + step)
        found[block], cosines[block] = take_greatest(queries[block] @ examples.T, count)
    return found, cosines


class Examples:
    """A gallery's examples at one exit, held whole."""

    def __init__(self, embeddings: Floats, classes: Positions) -> None:
        self._embeddings, self._classes = embeddings, classes

    def neighbours(self, queries: Floats) -> Neighbours:
        columns = queries.shape[1]
        rows, cosines = nearest(directions(queries, columns), directions(self._embeddings, columns))
        return Neighbours(self._classes[rows], cosines)
