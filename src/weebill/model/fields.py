"""Numbers from a file's JSON, held to what the arithmetic and the wire can take."""

import math
import reprlib
from collections.abc import Iterable
from typing import Any

FORMAT_VERSION = 1
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
LARGEST_COUNT = 2**62  # SQLite's integers hold it, and go on counting
# Squares of a thousand such values still add up in float32.
LARGEST_VALUE = 1e15


def whole(value: object, least: int = 0, most: int = LARGEST_COUNT) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{reprlib.repr(value)} is not a whole number from {least:,} to {most:,}")
    return value


def real(value: object, least: float = -LARGEST_VALUE, most: float = LARGEST_VALUE) -> float:
    if not isinstance(value, int | float) or not least <= value <= most:
        raise ValueError(f"{reprlib.repr(value)} is not a number from {least:g} to {most:g}")
    return float(value)


def wholes(values: Iterable[Any], least: int = 0, most: int = LARGEST_COUNT) -> tuple[int, ...]:
    """`whole` of each. If all are integers, the extremes stand for the rest."""
    numbers = tuple(values)
    for value in (min(numbers), max(numbers)) if {*map(type, numbers)} == {int} else numbers:
        whole(value, least, most)
    return numbers


def reals(values: Iterable[Any], least: float = -LARGEST_VALUE) -> tuple[float, ...]:
    """`real` of each. If all are finite floats, the extremes stand for the rest."""
    numbers = tuple(values)
    is_plain = {*map(type, numbers)} == {float} and math.isfinite(sum(numbers))
    for value in (min(numbers), max(numbers)) if is_plain else numbers:
        real(value, least)
    return tuple(map(float, numbers))
