"""A table's numbers of pixels, as spreadsheets in any language write them."""

import re
from collections.abc import Iterable

# Thousands or thousandths? No image is 100,000 pixels wide, so longer numbers leave no doubt.
_DOUBTFUL = re.compile(r"-?[1-9]\d?([.,])\d{3}")
_GROUPED = re.compile(r"-?[1-9]\d?([.,\s'\u2019])\d{3}(?:(?!\1)[.,]\d+)?")
_FRACTION = re.compile(r"([.,])\d+$")


def decimal_mark(texts: Iterable[str], delimiter: str) -> str | None:
    """By the first number that shows it. Failing that, only commas between cells settle it."""
    for text in texts:
        if (fraction := _FRACTION.search(text)) and not _DOUBTFUL.fullmatch(text):
            return fraction[1]
    return "." if delimiter == "," else None


def is_doubtful(text: str) -> bool:
    return _DOUBTFUL.fullmatch(text) is not None


def pixels(text: str, mark: str | None) -> float:
    """Raises ValueError for what is no number."""
    grouped = _GROUPED.fullmatch(text)
    if grouped and not (grouped[1] == mark and is_doubtful(text)):
        text = text.replace(grouped[1], "")
    return float(text.replace(",", "."))
