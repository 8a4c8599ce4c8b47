"""A folder or an archive as one thing: a list of relative paths that can be read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from weebill.images.files import file_head, is_image, printable, walk
from weebill.images.picture import ImageInput

NAMED_ONE_BY_ONE = 10


def skipped(names: list[str], reason: str) -> list[str]:
    """A problem for each name, or one for all of them when a list would flood the screen."""
    if len(names) > NAMED_ONE_BY_ONE:
        return [f"{names[0]} and {len(names) - 1} more: skipped: {reason}"]
    return [f"{name}: skipped: {reason}" for name in names]


class Tree:
    """`paths` use forward slashes and hold no clutter; those of folders end in a slash."""

    def __init__(self, location: Path) -> None:
        self.location, self._prefix = location, f"{location}/"
        self.paths: list[str] = []
        self.problems: list[str] = []

    def name(self, path: str) -> str:
        """The path as users are shown it."""
        return printable(f"{self._prefix}{path}".rstrip("/"))

    def read(self, path: str) -> bytes:
        raise NotImplementedError

    def head(self, path: str) -> bytes:
        raise NotImplementedError

    def reader(self, path: str) -> Callable[[], ImageInput]:
        return partial(self.read, path)

    def text(self, path: str) -> str:
        return self.read(path).decode("utf-8-sig", "replace")

    def note_skipped(self, paths: list[str], reason: str) -> None:
        self.problems += skipped([self.name(path) for path in paths], reason)

    def images(self) -> list[str]:
        return [path for path in self.paths if path[-1] != "/" and is_image(path, self.head)]


class FolderTree(Tree):
    """All that lies below `location`, or just `paths`."""

    def __init__(self, location: Path, paths: list[str] | None = None) -> None:
        super().__init__(location)
        self._absolute = location.absolute()
        self._absolute_prefix = f"{self._absolute}/"
        self.paths = list(walk(location, self._note_unreadable)) if paths is None else paths

    def _note_unreadable(self, path: str, error: OSError) -> None:
        self.problems.append(f"{self.name(path)}: skipped: {(error.strerror or '').lower()}")

    def read(self, path: str) -> bytes:
        return (self._absolute / path).read_bytes()

    def head(self, path: str) -> bytes:
        return file_head(self._absolute / path)

    def reader(self, path: str) -> Callable[[], ImageInput]:
        return partial(str, self._absolute_prefix + path)
