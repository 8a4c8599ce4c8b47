"""Walking folders: natural order, what counts as an image, and what is clutter."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from weebill.images.formats import HEAD_BYTES, SUFFIXES, format_of

CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
# Pictures that users expect to count, unlike the notes and tables that lie among them.
UNREAD_SUFFIXES = frozenset(
    {"3fr", "arw", "cr2", "cr3", "dng", "erf", "iiq", "nef", "nrw", "orf", "pef", "raf", "rw2"}
    | {"sr2", "srw", "dcm", "eps", "jp2", "jxl", "psd", "svg", "tga", "avi", "mkv", "mov", "mp4"}
)
# Never opened: raw files start like TIFFs, labels are many, and the last are copies of an image.
_OTHER_SUFFIXES = (
    UNREAD_SUFFIXES
    | {"csv", "db", "json", "md", "npy", "txt", "xml", "xmp"}
    | {"bak", "crdownload", "part", "thm", "tmp", "jpg_original"}
)
_NUMBER = re.compile(r"0*([0-9]+)")


def natural_key(name: str) -> str:
    """Sorts `img2` before `IMG10`, and keeps a folder's files together."""
    parts = _NUMBER.split(name.casefold().replace(os.sep, "/").replace("/", "\1"))
    for place in range(1, len(parts), 2):
        parts[place] = f"0{chr(len(parts[place]))}{parts[place]}"
    return f"{''.join(parts)}\0{name}"


def printable(name: str) -> str:
    """A file's name may hold bytes that are no text, which JSON and SQLite would refuse."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that systems and tools leave behind."""
    return name.startswith(".") or name.lower() in CLUTTER


def suffix_of(path: str) -> str:
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def is_image(path: str, head: Callable[[str], bytes]) -> bool:
    """Judges by a suffix that it knows, else by the first bytes, as for `y.jpg_large`."""
    suffix = suffix_of(path)
    if suffix in SUFFIXES:
        return True
    return suffix not in _OTHER_SUFFIXES and format_of(head(path)) is not None


def file_head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except (OSError, ValueError):
        return b""


def walk(folder: Path, unreadable: Callable[[str, OSError], None]) -> Iterator[str]:
    """Relative paths in natural order, folders ending in a slash. Links are followed, not loops."""

    def below(prefix: str, here: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        """`here` and `ancestors` end in a separator, and only the last part of `here` may link."""
        # Windows has junctions too, which are no links to Python.
        if not ancestors or os.name != "posix" or os.path.islink(here[:-1]):  # noqa: PTH114
            here = os.path.realpath(here).rstrip(os.sep) + os.sep
        if any(ancestor.startswith(here) for ancestor in ancestors):
            return
        try:
            with os.scandir(here) as entries:
                names = [name for entry in entries if (name := _listed_name(entry))]
        except OSError as error:
            unreadable(prefix, error)
            return
        if prefix:
            yield prefix
        names.sort(key=natural_key)
        for name in names:
            if name.endswith("/"):
                yield from below(prefix + name, here + name[:-1] + os.sep, (*ancestors, here))
            else:
                yield prefix + name

    return below("", f"{folder}{os.sep}", ())


def _listed_name(entry: os.DirEntry[str]) -> str | None:
    if is_clutter(entry.name):
        return None
    try:
        if entry.is_dir():
            return entry.name + "/"
        # Pipes and devices would block. A broken link is listed, so that reading names it.
        return entry.name if entry.is_file() or not Path(entry).exists() else None
    except OSError:
        return entry.name


def find_images(paths: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """Each named file as it is, and the images below each named folder.

    What can't be read, a missing file or a closed folder, is yielded too: reading it says why.
    """
    for path in map(Path, [paths] if isinstance(paths, (str, os.PathLike)) else paths):
        if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on closed folders
            yield from _images_below(path)
        else:
            yield str(path)


def _images_below(folder: Path) -> Iterator[str]:
    def head(name: str) -> bytes:
        return file_head(folder / name)

    closed: list[str] = []
    prefix = str(folder / "_")[:-1]  # joining paths would cost a tenth of a small image's time
    for name in walk(folder, lambda name, _: closed.append(str(folder / name))):
        if name[-1] != "/" and is_image(name, head):
            yield prefix + name.replace("/", os.sep)
    yield from closed
