"""Generated photos, and models fitted to them. A class is a grid of colours; a photo blurs it."""

import io
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import weebill
from tests.edge.servers import copied

Size = tuple[int, int]
SMALL, WEBCAM, FRAME, LARGE = (32, 32), (640, 480), (1920, 1080), (4000, 3000)
GAINED = 300  # examples that a merge brings
_UNSEEN = 1_000_000  # photos from this number on are in no model
_SPREAD = 45  # levels by which a photo's colours differ from its class's
_GRAIN = 10  # which brings a 12-megapixel JPEG to a phone's 3 MB


class Model(NamedTuple):
    recipe: str
    classes: int
    each: int = 30
    size: Size = SMALL

    def __str__(self) -> str:
        return f"{self.recipe}, {self.classes:,} classes"


GRADIENTS, GRADIENTS_1000 = Model("gradients", 3), Model("gradients", 1000, 4)
# The recipe takes its input size from the photos: 224 pixels here, and 96 with 1,000 classes.
PRETRAINED, PRETRAINED_1000 = Model("pretrained", 3, size=(256, 256)), Model("pretrained", 1000, 4)
TINY = Model("tiny", 3)


def photo(label: int, number: int, size: Size) -> np.ndarray:
    generator = np.random.default_rng([label, number])
    colours = _colours(label) + generator.normal(0, _SPREAD, (5, 5, 3))
    grid = Image.fromarray(colours.clip(0, 255 - 2 * _GRAIN).astype(np.uint8))
    pixels = np.asarray(grid.resize(size, Image.Resampling.BILINEAR))
    return pixels + generator.integers(0, 2 * _GRAIN, (*size[::-1], 1), np.uint8)


@cache
def _colours(label: int) -> np.ndarray:
    return np.random.default_rng(label).integers(0, 256, (5, 5, 3))


def jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def describe(size: Size) -> str:
    return "12 MP" if size == LARGE else "32 px" if size == SMALL else f"{size[0]} x {size[1]}"


class Inputs:
    """Each is made when first asked for, and kept under `root`."""

    def __init__(self, root: Path, quick: bool) -> None:
        self.root, self.quick = root, quick
        self.many = 4000 if quick else 100_000
        self._read: set[Path] = set()
        root.mkdir(parents=True, exist_ok=True)

    def folder(
        self, count: int, size: Size = SMALL, classes: int = 3, first: int = _UNSEEN
    ) -> Path:
        """`count` different JPEGs, in a folder for each class."""

        def write(folder: Path) -> None:
            for number in range(count):
                (place := folder / f"class{number % classes}").mkdir(parents=True, exist_ok=True)
                pixels = photo(number % classes, first + number, size)
                (place / f"photo{number}.jpg").write_bytes(jpeg(pixels))

        folder = self._kept(f"{count}-{size[0]}x{size[1]}-{classes}-{first}", write)
        if folder not in self._read:  # or whoever went first would pay for the disk
            self._read.add(folder)
            for file in folder.glob("*/*"):
                file.read_bytes()
        return folder

    def files(self, count: int, size: Size = SMALL, classes: int = 3) -> list[Path]:
        return sorted(self.folder(count, size, classes).glob("*/*"))

    def file(self, size: Size) -> Path:
        return self.files(1, size)[0]

    def training(self, model: Model) -> Path:
        return self.folder(model.classes * model.each, model.size, model.classes, first=0)

    def model(self, model: Model) -> Path:
        def fit(folder: Path) -> None:
            folder.mkdir()
            time = "30s" if model.recipe == "tiny" else None
            fitted = weebill.fit(self.training(model), recipe=model.recipe, time=time)
            weebill.export(fitted.save(folder / "model.weebill"), folder / "model.onnx")

        return self._kept(f"{model.recipe}-{model.classes}-{model.each}", fit) / "model.weebill"

    def exported(self, model: Model) -> Path:
        return self.model(model).with_suffix(".onnx")

    def other_gallery(self, model: Model) -> Path:
        """Another site's, which has gained a class."""

        def enroll(folder: Path) -> None:
            folder.mkdir()
            weebill.enroll(copied(self.model(model), folder), "gained", self.folder(GAINED))

        return self._kept(f"{self.model(model).parent.name}-other", enroll) / "model.gallery"

    def copy(self, model: Model) -> Path:
        """The model and its gallery, to be changed. It lasts until the next copy."""
        shutil.rmtree(folder := self.root / "copy", ignore_errors=True)
        folder.mkdir()
        shutil.copy(self.exported(model), folder)
        return copied(self.model(model), folder)

    def _kept(self, name: str, make: Callable[[Path], None]) -> Path:
        if not (path := self.root / name).exists():
            with tempfile.TemporaryDirectory(dir=self.root) as scratch:
                make(Path(scratch, name))
                Path(scratch, name).rename(path)
        return path
