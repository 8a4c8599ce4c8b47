"""Results go to stdout, and progress to stderr."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from weebill.progress import Progress

T = TypeVar("T")
# A file's name must not be able to steer the terminal, or to pass for another line.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


class TerminalProgress(Progress):
    def track(self, items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
        return _with_bar(items, description, total) if sys.stderr.isatty() else items

    def say(self, message: str) -> None:
        complain(message)

    def warn(self, message: str) -> None:
        complain(f"warning: {message}")


def _with_bar(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import Progress as Bars

    with Bars(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        yield from bars.track(items, total, description=description)


def plain(text: object) -> str:
    shown = str(text)
    return shown if shown.isprintable() else shown.translate(_CONTROLS)


def complain(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value) + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text: int = 0) -> None:
    """The first `text` columns are aligned left, and the others, numbers, right."""
    from rich.cells import cell_len

    lines = [header, *([plain(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = enumerate(zip(line, pads, strict=True))
        print(
            "  ".join(cell + pad if n < text else pad + cell for n, (cell, pad) in cells).rstrip()
        )


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
