"""Where weebill keeps what it can make again: downloads, measurements and checkpoints."""

import atexit
import os
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("WEEBILL_CACHE"):
        return Path(chosen)
    usual = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
    # Containers and service accounts often have no home, or none to write in.
    with suppress(RuntimeError, StopIteration):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / usual, "weebill")
        existing = next(place for place in (folder, *folder.parents) if os.access(place, os.F_OK))
        if existing.is_dir() and os.access(existing, os.W_OK):
            return folder
    return Path(_temporary().name)


@cache
def _temporary() -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory(prefix="weebill-")
    atexit.register(folder.cleanup)
    return folder
