"""Connections to the server's gallery, one for each job at hand."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from weebill.model.gallery import Gallery

FileState = tuple[int, ...]


def file_state(path: Path) -> FileState:
    """Differs once the file has been written or replaced."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Galleries:
    """Opening one and compiling its statements takes as long as a change, so the last is kept.

    It serves again only while nothing else has touched the file. SQLite itself would miss a
    gallery that was renamed over this one, or copied over it after equally many changes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._idle: tuple[Gallery, FileState] | None = None

    @contextmanager
    def opened(self) -> Iterator[Gallery]:
        """For one job alone, which then holds up no other while it waits for the file."""
        before = file_state(self.path)
        gallery = self._reused(before) or Gallery(self.path)
        with ExitStack() as unless_kept:
            unless_kept.enter_context(gallery)
            written = gallery.rows_written
            yield gallery
            after = file_state(self.path)
            is_own_change = gallery.rows_written != written and after[:1] == before[:1]
            # Windows lets nobody replace an open file.
            if before and (after == before or is_own_change) and sys.platform != "win32":
                unless_kept.pop_all()
                if earlier := self._exchange((gallery, after)):
                    earlier[0].close()

    def _reused(self, state: FileState) -> Gallery | None:
        if idle := self._exchange(None):
            if idle[1] == state:
                return idle[0]
            idle[0].close()
        return None

    def _exchange(self, idle: tuple[Gallery, FileState] | None) -> tuple[Gallery, FileState] | None:
        with self._lock:
            earlier, self._idle = self._idle, idle
        return earlier
