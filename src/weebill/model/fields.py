"""Numbers from a file's JSON, held to what the arithmetic and the wire can take."""

import reprlib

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
