"""weebill's limit on an image's pixels, which takes the place of Pillow's while weebill reads one.

Pillow's lies below a phone's 200 megapixels, is checked in more places with each release, and is
one number for the whole process. Raising that number would unguard the user's other code, so the
function that checks it is wrapped instead: outside `own_limit`, it does just what it did.
"""

import re
import struct
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import IO, Any, ParamSpec, TypeVar, cast

from PIL import Image

from weebill.errors import ImageError

P = ParamSpec("P")
R = TypeVar("R")

MAX_PIXELS = 260_000_000
_AVIF_HEADER_BYTES = 4096
_is_ours = ContextVar("weebill_is_reading", default=False)
_pillows_check = Image._decompression_bomb_check


def check_pixels(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise ImageError(
            f"{size[0]} x {size[1]} pixels is past the limit of "
            f"{MAX_PIXELS // 10**6} megapixels; scale it down"
        )


def own_limit(function: Callable[P, R]) -> Callable[P, R]:
    """While the function runs, and in its thread alone, Pillow checks against `MAX_PIXELS`."""

    @wraps(function)
    def limited(*arguments: P.args, **options: P.kwargs) -> R:
        token = _is_ours.set(True)
        try:
            return function(*arguments, **options)
        finally:
            _is_ours.reset(token)

    return limited


def open_avif(reader: Callable[[IO[bytes]], Any], stream: IO[bytes]) -> Image.Image:
    """This reader calls no check, and its decoder takes an image past a limit for a damaged one."""
    for size in re.findall(rb"ispe\0{4}(.{8})", stream.read(_AVIF_HEADER_BYTES), re.DOTALL):
        check_pixels(struct.unpack(">2I", size))
    stream.seek(0)
    image = reader(stream)
    image._decoder = _AvifDecoder(image._decoder, image.width * image.height)
    return cast("Image.Image", image)


class _AvifDecoder:
    """Pillow 13 hands its decoder a limit of 45 megapixels. Earlier releases hand it none."""

    def __init__(self, decoder: Any, pixels: int) -> None:
        self._decoder = decoder
        self._room = min(2 * pixels, MAX_PIXELS)  # a coded frame may be padded

    def get_frame(self, frame: int, *limits: int) -> Any:
        return self._decoder.get_frame(frame, *(max(limit, self._room) for limit in limits))


def _check(size: tuple[int, int], **options: Any) -> None:
    if _is_ours.get():
        check_pixels(size)
    else:
        _pillows_check(size, **options)


Image._decompression_bomb_check = _check
