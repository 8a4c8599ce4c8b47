"""The usable images of a collection, after one pass over them."""

import math
import tempfile
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from weebill.device.evaluation import duplicates
from weebill.errors import DataError, ImageError, TrainingError
from weebill.fitting.held_out import HeldOut
from weebill.images import (
    UNKNOWN,
    Box,
    Collection,
    Example,
    Preprocess,
    Scanned,
    group_numbers,
    scan,
    scenes,
)
from weebill.model.arrays import Bytes, Positions
from weebill.model.classes import clean_label
from weebill.progress import Progress
from weebill.units import show_bytes

MOST_CLASSES = 20_000
_HELD_BYTES = 2**30  # of pixels; beyond this they are decoded again, or kept on disk


class Dataset:
    """Examples of classes come first, and then those of no class.

    The pixels of `preprocesses` are kept from the one pass, first come first served, as far as they
    fit in memory.
    """

    def __init__(
        self,
        collection: Collection,
        preprocesses: Sequence[Preprocess],
        keep_images: bool,
        statements: Mapping[str, str | None],
        progress: Progress,
    ) -> None:
        self._progress = progress
        self._copies = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the dataset)
        weakref.finalize(self, self._copies.close)
        self._copy_places: dict[str, tuple[int, int, Box | None]] = {}
        for label in set(collection.labels):
            clean_label(label, allow_unknown=True)
        listed = sorted(collection, key=lambda example: example.label == UNKNOWN)
        self._held = _holding(preprocesses, len(listed))
        with_scenes = len(listed) <= scenes.MOST_IMAGES
        wanted = [*self._held, *[scenes.THUMBNAIL] * with_scenes]

        read: list[tuple[Example, str, bytes]] = []
        palettes, started = [], time.monotonic()
        results = progress.track(scan(listed, wanted, keep=keep_images), "Reading", len(listed))
        for seen, example in zip(results, listed, strict=True):
            if isinstance(seen, ImageError):
                progress.warn(f"skipped {seen}")
                continue
            self._keep(len(read), seen)
            read.append((example, seen.id, seen.signature))
            if with_scenes:
                palettes.append(scenes.palette(seen.pixels[-1]))

        self._reading_ms = 1000 * (time.monotonic() - started) / len(listed)
        rows = _distinct([(example, id_) for example, id_, _ in read], statements, progress)
        self.duplicates = duplicates((id_, example) for example, id_, _ in read)
        for pixels in self._held.values():
            for target, source in enumerate(rows):
                if target != source:
                    pixels[target] = pixels[source]
        self.examples = [read[row][0] for row in rows]
        self.ids = [read[row][1] for row in rows]
        known = [example for example in self.examples if example.label != UNKNOWN]
        self.classes = _classes(known, progress)
        # Saving brings these back from the gallery.
        self.other_classes = {*filter(None, statements.values())} - {*self.classes, UNKNOWN}
        positions = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([positions[example.label] for example in known], np.intp)

        rows = rows[: len(known)]
        given, names = [e.group for e in known], [e.name for e in known]
        self.groups = group_numbers(self.labels, given, names, [read[row][2] for row in rows])
        if with_scenes:
            self.groups = scenes.join_scenes(np.array(palettes)[rows], self.labels, self.groups)
        validation = np.array([example.split == "val" for example in known])
        related = validation & np.isin(self.groups, self.groups[~validation])
        if related.any():
            progress.warn(
                f"{related.sum():,} validation images are copies of training images, or from "
                "their bursts or sittings, so they are trained on and not held out"
            )
        self.held_out = HeldOut(self.labels, self.groups, validation & ~related, len(self.examples))

    def _keep(self, row: int, seen: Scanned) -> None:
        for pixels, image in zip(self._held.values(), seen.pixels, strict=False):
            pixels[row] = image
        self._copy_places[seen.id] = self._copies.tell(), len(seen.jpeg), seen.box
        try:
            self._copies.write(seen.jpeg)
        except OSError as error:
            raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None

    def copy(self, example_id: str) -> tuple[bytes, Box | None]:
        """The gallery's JPEG of an example, empty if none was kept, and the box in it."""
        offset, size, box = self._copy_places[example_id]
        self._copies.seek(offset)
        return self._copies.read(size), box

    def decoding_ms(self, preprocess: Preprocess) -> float:
        """What each further pass spends on an image, at most."""
        return 0 if preprocess in self._held else self._reading_ms

    def images(self, preprocess: Preprocess, rows: Positions) -> Iterator[Bytes]:
        if preprocess in self._held:
            return (self._held[preprocess][row] for row in rows)
        return map(_pixels, scan((self.examples[row] for row in rows), [preprocess]))

    def pixels(self, preprocess: Preprocess, rows: Positions) -> Bytes:
        if preprocess in self._held and np.array_equal(rows, np.arange(len(rows))):
            return self._held[preprocess][: len(rows)]
        shape = len(rows), preprocess.height, preprocess.width, 3
        images = self._progress.track(self.images(preprocess, rows), "Decoding", len(rows))
        if (size := math.prod(shape)) <= _HELD_BYTES:
            return np.fromiter(images, np.dtype((np.uint8, shape[1:])), len(rows))
        try:
            with tempfile.TemporaryFile() as file:
                # Written and then mapped: through a map, a full disk would kill the process.
                file.writelines(image.tobytes() for image in images)
                file.flush()
                return np.memmap(file, np.uint8, "r+", shape=shape)
        except OSError as error:
            raise TrainingError(
                f"can't keep {show_bytes(size)} of pixels in {tempfile.gettempdir()} "
                f"({error.strerror}): set TMPDIR to a folder with room"
            ) from None


def _pixels(seen: Scanned | ImageError) -> Bytes:
    if isinstance(seen, ImageError):
        raise DataError(f"an image changed during the fit: {seen}")
    return seen.pixels[0]


def _holding(preprocesses: Sequence[Preprocess], count: int) -> dict[Preprocess, Bytes]:
    held: dict[Preprocess, Bytes] = {}
    room = _HELD_BYTES
    for preprocess in dict.fromkeys(preprocesses):
        if (size := count * preprocess.height * preprocess.width * 3) <= room:
            room -= size
            held[preprocess] = np.empty((count, preprocess.height, preprocess.width, 3), np.uint8)
    return held


def _distinct(
    read: Sequence[tuple[Example, str]], statements: Mapping[str, str | None], progress: Progress
) -> list[int]:
    """One row for each image. An image under two labels teaches nothing, and is left out."""
    copies = defaultdict(list)
    for row, (example, id_) in enumerate(read):
        if statements.get(id_, example.label) == example.label:
            copies[id_].append(row)
    if left_out := len(read) - sum(map(len, copies.values())):
        progress.say(f"Left out {left_out} images that the gallery has as forgotten or relabelled")
    rows = []
    for same in copies.values():
        # Enrolling an image under another label is a correction, not a doubt.
        same = [row for row in same if read[row][0].origin == "enrolled"] or same
        if len({read[row][0].label for row in same}) > 1:
            names = " and ".join(read[row][0].name for row in same)
            progress.warn(f"skipped {names}: one image under different labels")
        else:
            rows.append(same[0])
    return sorted(rows)


def check_class_count(count: int) -> None:
    if not 2 <= count <= MOST_CLASSES:
        raise DataError(
            f"the data has readable images of {count} class{'es' * (count != 1)}, and "
            f"fitting needs 2 to {MOST_CLASSES:,}: give a folder that holds one folder per class"
        )


def _classes(known: Sequence[Example], progress: Progress) -> list[str]:
    counts = Counter(example.label for example in known)
    check_class_count(len(counts))
    for example in known:
        if counts[example.label] == 1:
            progress.warn(f"{example.name} is the only image of its class, which can't be checked")
    return sorted(counts)
