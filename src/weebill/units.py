"""Sizes and times as users write and read them."""

import re
from collections.abc import Mapping

from weebill.errors import DataError

_BYTES = {"B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_MILLISECONDS = {"ms": 1, "us": 1e-3, "s": 1e3}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "ms": 1e-3, "us": 1e-6}
_AMOUNT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Z]*)\s*")

Amount = str | float


def parse_bytes(amount: Amount) -> int:
    """`500KB`, `2MiB`, or a number of bytes."""
    return max(1, round(_parse(amount, _BYTES)))


def parse_milliseconds(amount: Amount) -> float:
    return _parse(amount, _MILLISECONDS)


def parse_seconds(amount: Amount) -> float:
    return _parse(amount, _SECONDS)


def is_bare(text: str) -> bool:
    """Whether this is a number with no unit."""
    return (match := _AMOUNT.fullmatch(text)) is not None and not match[2]


def _parse(amount: Amount, units: Mapping[str, float]) -> float:
    """A bare number is in the first unit."""
    factors = {"": 1.0} | {unit.lower(): factor for unit, factor in units.items()}
    value = 0.0
    if not isinstance(amount, str):
        value = float(amount)
    elif (match := _AMOUNT.fullmatch(amount)) and match[2].lower() in factors:
        value = float(match[1]) * factors[match[2].lower()]
    if not 0 < value < float("inf"):
        raise DataError(f"got {amount!r}; write a positive number and one of {', '.join(units)}")
    return value


def show_bytes(count: float) -> str:
    unit = next((unit for unit in ("GB", "MB", "KB") if count >= 0.9995 * _BYTES[unit]), "B")
    return f"{count / _BYTES[unit]:.3g} {unit}"
