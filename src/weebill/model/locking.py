"""A lock that all users of a folder share, and that the system lifts when its holder dies.

Its file exists only while it is held, or after a kill, when the next holder takes it over.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.02
# A lock file refuses others for a moment while it is being made or, on Windows, deleted.
_MOST_REFUSALS = 100


@contextmanager
def locked(path: Path, wait_seconds: float) -> Iterator[None]:
    """Raises TimeoutError when the wait is over."""
    descriptor = _acquire(path, time.monotonic() + wait_seconds)
    try:
        yield
    finally:
        # Nobody may get a lock on a file that is then deleted. Windows deletes no open file.
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            path.unlink()
        if sys.platform != "win32":
            os.close(descriptor)


def _acquire(path: Path, deadline: float) -> int:
    refusals = 0
    while True:
        try:
            with suppress(FileNotFoundError, BlockingIOError), ExitStack() as unless_held:
                descriptor = _open(path)
                unless_held.callback(os.close, descriptor)
                refusals = 0
                _lock(descriptor)
                # The last holder may have deleted this file since it was opened.
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    unless_held.pop_all()
                    return descriptor
        except PermissionError:
            refusals += 1
            if refusals > _MOST_REFUSALS:
                raise
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} is still held")
        time.sleep(_POLL_SECONDS)


def _open(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        return os.open(path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0))
    if sys.platform != "win32":
        with suppress(OSError):  # FAT has no modes
            os.fchmod(descriptor, 0o666)  # whatever the umask, other users must open it too
    return descriptor


def _lock(descriptor: int) -> None:
    """Raises BlockingIOError while another holds it."""
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError from error
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
