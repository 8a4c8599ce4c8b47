"""One pass over examples that yields all that fitting and enrolment need from their pixels."""

import hashlib
import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

from weebill.errors import ImageError
from weebill.images.boxes import Box, Size, region, whole_pixels
from weebill.images.collection import Example
from weebill.images.duplicates import SIGNATURE_SIDE
from weebill.images.parallel import parallel_map
from weebill.images.picture import Picture, Pixels, encoded_bytes, named_error, rgb_array
from weebill.images.preprocess import Preprocess

COPY_LONGER_SIDE = 384
# Models stretch their input, so a long thin image keeps its rows rather than its proportions.
COPY_SHORTER_SIDE = 128
COPY_CONTEXT = 0.25
BOXES_AT_ONCE = 64


@dataclass(slots=True)
class Scanned:
    """`pixels` has an array per preprocess. `jpeg` is the gallery's copy, and `box` lies in it."""

    id: str
    pixels: tuple[Pixels, ...]
    signature: bytes
    jpeg: bytes = b""
    box: Box | None = None


class _Wanted(NamedTuple):
    preprocesses: Sequence[Preprocess]
    copy: bool
    signature: bool
    max_memory: int | None


def scan(
    examples: Iterable[Example],
    preprocesses: Sequence[Preprocess],
    *,
    keep: bool = False,
    sign: bool = True,
    max_memory: int | None = None,
) -> Iterator[Scanned | ImageError]:
    """A result or an error for each example, in order.

    `keep` adds the gallery's copy, and `sign` the signature. `max_memory` bounds each decoding.
    """
    scan_image = partial(_scan_image, _Wanted(preprocesses, keep, sign, max_memory))
    return chain.from_iterable(parallel_map(scan_image, _by_image(examples)))


def _by_image(examples: Iterable[Example]) -> Iterator[list[Example]]:
    run: list[Example] = []
    for example in examples:
        if run and (example.read is not run[0].read or len(run) == BOXES_AT_ONCE):
            yield run
            run = []
        run.append(example)
    if run:
        yield run


def _scan_image(wanted: _Wanted, examples: list[Example]) -> list[Scanned | ImageError]:
    results: list[Scanned | ImageError] = []
    try:
        source = examples[0].read()
        data = encoded_bytes(source)
        with Picture(
            source if data is None else data, examples[0].name, wanted.max_memory
        ) as picture:
            content = hashlib.sha256(_raw_pixels(picture) if data is None else data).digest()
            for example in examples:
                try:
                    region(picture.size, example.box)
                except ImageError as error:
                    results.append(named_error(example.name, error))
                else:
                    results.append(_scanned(example, picture, data, content, wanted))
    except (ImageError, OSError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        results += [named_error(example.name, cause) for example in examples[len(results) :]]
    return results


def _raw_pixels(picture: Picture) -> bytes:
    image = picture.render(region(picture.size, None), picture.size)
    return struct.pack("<2I", *image.size) + rgb_array(image).tobytes()


def _scanned(
    example: Example, picture: Picture, data: bytes | None, content: bytes, wanted: _Wanted
) -> Scanned:
    if example.box is not None:
        content = hashlib.sha256(content + struct.pack("<4d", *example.box)).digest()
    pixels = tuple([preprocess.render(picture, example.box) for preprocess in wanted.preprocesses])
    jpeg, box = _gallery_copy(picture, data, example.box) if wanted.copy else (b"", None)
    signature = _signature(picture, example.box) if wanted.signature else b""
    return Scanned(example.id or content[:16].hex(), pixels, signature, jpeg, box)


def _signature(picture: Picture, box: Box | None) -> bytes:
    area = region(picture.size, box)
    scale = picture.cheapest_scale(area, (SIGNATURE_SIDE, SIGNATURE_SIDE))
    # Going straight to so few pixels would make the result depend on the image's size.
    draft = picture.render(area, (3 * SIGNATURE_SIDE, 3 * SIGNATURE_SIDE), scale)
    return rgb_array(draft.reduce(3)).tobytes()


def _gallery_copy(
    picture: Picture, data: bytes | None, box: Box | None
) -> tuple[bytes, Box | None]:
    area, crop_size = whole_pixels(region(picture.size, box, COPY_CONTEXT))
    # The slack lets a copy, whose edges were rounded, count as its own crop.
    is_whole = all(side - kept <= 4 for side, kept in zip(picture.size, crop_size, strict=True))
    if data and is_whole and _is_plain(picture, data):
        return data, box
    size = _capped(crop_size)
    image = picture.render(area, size, picture.coarsest_scale(area, size, gap=1))
    image.info = {}
    # In a tiny image every pixel counts, and bytes are cheap.
    tiny = max(size) <= COPY_SHORTER_SIDE
    file = io.BytesIO()
    image.save(file, "JPEG", quality=97 if tiny else 90, subsampling=0 if tiny else 2)
    if box is not None:
        across, down = size[0] / crop_size[0], size[1] / crop_size[1]
        x0, y0, x1, y1 = box
        left, top = area[:2]
        box = (x0 - left) * across, (y0 - top) * down, (x1 - left) * across, (y1 - top) * down
    return file.getvalue(), box


def _capped(size: Size) -> Size:
    shrink = min(1, COPY_LONGER_SIDE / max(size))
    width, height = (max(round(side * shrink), min(side, COPY_SHORTER_SIDE)) for side in size)
    return width, height


def _is_plain(picture: Picture, data: bytes) -> bool:
    """A small JPEG with nothing in it or after it but the picture."""
    return (
        picture.bare is not None
        and picture.bare.is_jpeg
        and max(picture.size) <= COPY_LONGER_SIDE
        and data.find(b"\xff\xd9", data.find(b"\xff\xda")) == len(data) - 2
    )
