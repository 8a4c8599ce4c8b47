"""Replacing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path beside `path` to write. It takes the name only if the block ends well."""
    path = path.resolve()  # a link keeps pointing at the file
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield partial
        flush(partial)
        with suppress(FileNotFoundError):
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # the new name must survive a power cut too
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def flush(path: Path) -> None:
    """A full disk may show only now."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
