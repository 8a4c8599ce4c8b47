import pytest

from weebill.errors import DataError
from weebill.units import parse_bytes, parse_milliseconds, parse_seconds, show_bytes


def test_amounts():
    assert [parse_bytes(text) for text in ("16B", "1.5 kb", "2KiB", 7)] == [16, 1500, 2048, 7]
    assert [parse_milliseconds(text) for text in ("2ms", "500us", "1s")] == [2, 0.5, 1000]
    assert [parse_seconds(text) for text in ("10m", "90", "1h")] == [600, 90, 3600]
    assert parse_seconds("250ms") == 0.25
    assert [show_bytes(count) for count in (999, 999_900, 1_650_000)] == [
        "999 B",
        "1 MB",
        "1.65 MB",
    ]


@pytest.mark.parametrize("amount", ["", "-1KB", "0", "1,5MB", "3ms", float("nan")])
def test_bad_amounts_are_refused(amount):
    with pytest.raises(DataError, match="KB"):
        parse_bytes(amount)
