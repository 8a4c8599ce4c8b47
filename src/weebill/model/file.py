"""The model file: a zip that is read one member at a time. docs/formats.md is its spec."""

import io
import os
import sys
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from weebill.errors import ModelFileError, UnavailableError
from weebill.model.archive import as_deflated, zipped
from weebill.model.atomic import replacing
from weebill.model.fields import MALFORMED

if TYPE_CHECKING:  # they bring NumPy and Pillow, which a command that opens no model can spare
    from weebill.model.classes import Classes
    from weebill.model.manifest import Manifest

MANIFEST, CLASSES = "manifest.json", "classes.bin"
LARGEST_MANIFEST = 4 * 2**20
LARGEST_CLASSES = 256 * 2**20
# Prototypes hardly deflate. Parsing JSON that does could take a hundred thousand times the file.
_MOST_INFLATION = 100
AnyPath = str | os.PathLike[str]
_DAMAGE = (*MALFORMED, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


@dataclass(frozen=True)
class Model:
    """A manifest and classes at hand, and weights that are fetched when they are needed."""

    name: str  # for messages
    manifest: "Manifest"
    classes: "Classes"
    fetch: Callable[[str], bytes]
    close: Callable[[], object] = lambda: None  # also happens when the model is collected
    deflated: Callable[[str], bytes] | None = None  # spares deflating the weights at each change

    def member(self, name: str) -> bytes:
        content, described = self.fetch(name), self.manifest.members[name]
        if described.of(content) != described:
            raise ModelFileError(f"{self.name}: {name} fails its checksum; copy the model again")
        return content

    def verify(self) -> None:
        for name in self.manifest.members:
            self.member(name)

    def to_bytes(self) -> bytes:
        contents = {MANIFEST: self.manifest.to_bytes(), CLASSES: self.classes.to_bytes()}
        with reading(self.name):  # a file that can't be opened must never replace one that can
            self.classes.from_bytes(contents[CLASSES], self.manifest.widths)
        contents |= {name: self.member(name) for name in self.manifest.members}
        prototypes_from = contents[CLASSES].index(b"\n")
        return zipped(contents, self.deflated, {CLASSES: prototypes_from})

    def save(self, path: AnyPath) -> None:
        with replacing(Path(path)) as partial:
            partial.write_bytes(self.to_bytes())


def open_model(path: AnyPath) -> Model:
    """The file stays open while the model lives, so replacing it mixes no two models."""
    from weebill.model.classes import Classes
    from weebill.model.manifest import Manifest

    with reading(str(path)):
        # Windows lets nobody replace an open file, so there the zip is held in memory.
        is_held = sys.platform == "win32" and zipfile.is_zipfile(path)
        archive = zipfile.ZipFile(io.BytesIO(Path(path).read_bytes()) if is_held else path)

    def read(name: str, limit: int) -> bytes:
        entry = archive.getinfo(name)
        if entry.file_size > limit or entry.compress_type != zipfile.ZIP_DEFLATED:
            raise ValueError(f"{name} is past {limit:,} bytes, or is not deflated")
        with archive.open(entry) as member:
            return member.read(entry.file_size + 1)

    def fetch(name: str) -> bytes:
        with reading(str(path)):
            return read(name, manifest.members[name].size)

    def deflated(name: str) -> bytes:
        with reading(str(path)):
            return as_deflated(archive, name) if name != CLASSES else b""

    with reading(str(path)), ExitStack() as unless_sound:
        unless_sound.callback(archive.close)
        manifest = Manifest.from_bytes(read(MANIFEST, LARGEST_MANIFEST))
        likely = max(LARGEST_MANIFEST, _MOST_INFLATION * Path(path).stat().st_size)
        classes = Classes.from_bytes(read(CLASSES, min(likely, LARGEST_CLASSES)), manifest.widths)
        close = weakref.finalize(fetch, unless_sound.pop_all().close)
    return Model(str(path), manifest, classes, fetch, close, deflated)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in parsing a model into one error that names it."""
    try:
        yield
    except ModelFileError as error:
        raise ModelFileError(f"{name}: {error}") from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ModelFileError(f"{name}: {error.strerror}") from None
    except MemoryError:
        raise UnavailableError(
            f"{name}: out of memory; free some, or fit a smaller model"
        ) from None
    except _DAMAGE as error:
        raise ModelFileError(
            f"{name}: damaged, cut short or not a weebill model ({error}); copy it again"
        ) from error
