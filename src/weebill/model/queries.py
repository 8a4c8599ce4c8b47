"""Arithmetic that takes rows of queries, or one bare query.

What is an array with a number for each row is a Python number for a bare query. A NumPy call costs
as much as ten steps of Python however small its array, and a frame can't spread that over a batch.
"""

from functools import cache
from typing import Any

import numpy as np

from weebill.model.arrays import Floats, Positions, unit

Each = Any  # a number for each query: an array, or a Python number

# Past this size OpenBLAS shares a matrix-vector product among threads.
_THREADLESS_VALUES = 400_000
# From these on, reading the rows once for all queries repays a call of ONNX Runtime.
_MANY_VALUES, _MANY_QUERIES = 2**16, 6
_FEW, _SHORT = 16, 64  # this many passes of argmax are quicker than a sort, unless it is so short


def products(queries: Floats, rows: Floats) -> Floats:
    """Each query times each row, on this thread: BLAS's others would spin between frames."""
    result: Floats
    if rows.size > _MANY_VALUES and queries.ndim > 1 and len(queries) >= _MANY_QUERIES:
        from weebill.model.sessions import matrix_product  # reading a manifest needs no runtime

        result = matrix_product(queries, rows)
    elif rows.size > _THREADLESS_VALUES:
        result = np.vecdot(queries[..., None, :], rows)
    elif queries.ndim > 1:
        result = (rows @ queries[..., None])[..., 0]
    else:
        result = rows.dot(queries)
    return result


def add_to_first(values: Floats, queries: Floats, row: Floats) -> None:
    """Each query times `row` is added to that query's first value."""
    if values.ndim > 1:
        values[:, 0] += np.vecdot(queries, row)
    else:
        values[0] += row.dot(queries)


def directions(embeddings: Floats) -> Floats:
    """The columns after the first, at length 1."""
    if embeddings.ndim > 1:
        return unit(embeddings[:, 1:])
    rest = embeddings[1:]
    scaled: Floats = rest / (float(rest.dot(rest)) + 1e-20) ** 0.5
    return scaled


def any_above(values: Floats, bars: list[float], least: Each) -> Each:
    """Whether any of a query's values passes both its column's bar and the query's `least`."""
    if values.ndim > 1:
        return ((values > bars) & (values > least[:, None])).any(axis=1)
    for column, number in enumerate(values.tolist()):
        if number > least and number > bars[column]:
            return True
    return False


def clipped_first(values: Floats, low: float, high: float) -> Each:
    if values.ndim > 1:
        return np.minimum(np.maximum(values[:, 0], low), high)
    first = values.item(0)
    return low if first < low else high if first > high else first


def taken(table: Floats, places: Each) -> Each:
    return table.item(places) if type(places) is int else table[places]


def totals(values: Floats) -> Each:
    return values.sum(axis=1) if values.ndim > 1 else float(values.dot(_ones(len(values))))


def greatest(values: Floats) -> tuple[Each, Each]:
    """The place of each query's greatest value, and that value."""
    if values.ndim > 1:
        places = values.argmax(axis=1)
        return places, values[np.arange(len(values)), places]
    place = int(values.argmax())
    return place, values.item(place)


def take_greatest(values: Floats, count: int) -> tuple[Positions, Floats]:
    """Places and values of each row's `count` greatest, in order. It spoils `values`."""
    rows = np.arange(len(values))
    count = min(count, values.shape[1])
    if count > _FEW:
        order = np.negative(values).argsort(kind="stable")[:, :count]
        return order, values[rows[:, None], order]
    places = np.empty((len(values), count), np.intp)
    found = np.empty(places.shape, np.float32)
    for rank in range(count):
        places[:, rank] = best = values.argmax(axis=1)
        found[:, rank] = values[rows, best]
        values[rows, best] = -np.inf
    return places, found


def greatest_places(values: Floats, count: int) -> list[Each]:
    """`take_greatest`'s places, for a bare query."""
    if count > _FEW or len(values) <= _SHORT:
        order: list[int] = np.negative(values).argsort(kind="stable")[:count].tolist()
        return order
    left, places = values.copy(), [place := values.argmax()]
    for _ in range(count - 1):
        left[place] = -np.inf
        places.append(place := left.argmax())
    return places


@cache
def _ones(count: int) -> Floats:
    return np.ones(count, np.float32)
