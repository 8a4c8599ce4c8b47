"""Labelled examples, whatever they were read from."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, overload

import numpy as np

from weebill.errors import DataError, ImageError
from weebill.images.boxes import Box, Size, region, whole_pixels
from weebill.images.files import natural_key
from weebill.images.parallel import parallel_map
from weebill.images.picture import ImageInput, Picture, Pixels, rgb_array
from weebill.images.preprocess import Preprocess

UNKNOWN = "_unknown"
SIZE_SAMPLE = 200

Split = Literal["train", "val", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "evaluation", "holdout"), "test"),
}


def split_named(name: str) -> Split | None:
    """The split behind `Training`, `valid`, `test_set`, `seg_train`, `val2017` and the like."""
    words = "".join(letter if letter.isalpha() else " " for letter in name.lower()).split()
    fillers = ("set", "data", "dataset", "images", "seg", "final")
    rest = [word.removesuffix("set") for word in words if word not in fillers]
    return SPLIT_NAMES.get(rest[0]) if len(rest) == 1 else None


def composed(text: str) -> str:
    """macOS spells accented names in decomposed form; the same word must be the same class."""
    return unicodedata.normalize("NFC", text)


def box_name(image_name: str, number: int) -> str:
    return f"{image_name} [box {number}]"


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled image or box. Boxes of one image share their `read`, so it is read once."""

    name: str
    label: str
    read: Callable[[], ImageInput] = field(repr=False, compare=False)
    group: str | None = None
    split: Split | None = None
    box: Box | None = None
    id: str | None = None
    origin: Literal["fitted", "enrolled"] = "fitted"

    def with_id(self, id_: str) -> "Example":
        place = self.group, self.split, self.box
        return Example(self.name, self.label, self.read, *place, id_, self.origin)

    def open(self) -> Picture:
        return Picture(self.read(), self.name)


class Collection(Sequence[Example]):
    """Examples in natural name order. `problems` names what was skipped or is doubtful."""

    def __init__(self, examples: Iterable[Example], problems: Iterable[str] = ()) -> None:
        self._examples = sorted(examples, key=lambda example: natural_key(example.name))
        self.problems = list(dict.fromkeys(problems))

    def __len__(self) -> int:
        return len(self._examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self._examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "Collection": ...
    def __getitem__(self, index: int | slice) -> "Example | Collection":
        if isinstance(index, slice):
            return Collection(self._examples[index], self.problems)
        return self._examples[index]

    def __repr__(self) -> str:
        return f"<Collection of {len(self)} examples in {len(set(self.labels))} classes>"

    @property
    def labels(self) -> list[str]:
        return [example.label for example in self]

    @property
    def groups(self) -> list[str | None]:
        return [example.group for example in self]

    @property
    def images(self) -> Sequence[Pixels]:
        """Upright RGB arrays at full size, boxes cropped; each is decoded when it is asked for."""
        return _Images(self._examples)

    def pixels(self, preprocess: Preprocess) -> Pixels:
        """All examples as one N x H x W x 3 array."""

        def render(example: Example) -> Pixels:
            with example.open() as picture:
                return preprocess.render(picture, example.box)

        pixels = np.empty((len(self), preprocess.height, preprocess.width, 3), np.uint8)
        for index, image in enumerate(parallel_map(render, self)):
            pixels[index] = image
        return pixels

    def for_fitting(self) -> "Collection":
        """Everything but the test split."""
        return self._only([example for example in self if example.split != "test"])

    def for_scoring(self) -> "Collection":
        """The test split if there is one, else the validation split, else everything."""
        for split in ("test", "val"):
            if chosen := [example for example in self if example.split == split]:
                return self._only(chosen)
        return self

    def _only(self, examples: list[Example]) -> "Collection":
        part = Collection((), self.problems)
        part._examples = examples
        return part

    def typical_size(self) -> Size:
        """Median upright width and height of the images or boxes, from a sample's headers."""
        sizes = []
        for example in self._examples[:: max(1, len(self) // SIZE_SAMPLE)]:
            with suppress(ImageError), example.open() as picture:
                sizes.append(whole_pixels(region(picture.size, example.box))[1])
        if not sizes:
            first = f", starting with {self[0].name}" if self else ""
            raise DataError(f"none of the {len(self)} images can be read{first}")
        width, height = np.median(sizes, axis=0)
        return round(width), round(height)


class _Images(Sequence[Pixels]):
    def __init__(self, examples: list[Example]) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    @overload
    def __getitem__(self, index: int) -> Pixels: ...
    @overload
    def __getitem__(self, index: slice) -> "_Images": ...
    def __getitem__(self, index: int | slice) -> "Pixels | _Images":
        if isinstance(index, slice):
            return _Images(self._examples[index])
        example = self._examples[index]
        with example.open() as picture:
            return rgb_array(picture.render(*whole_pixels(region(picture.size, example.box))))
