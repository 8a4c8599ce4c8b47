"""The file formats that are read, and what their headers say about the cost of decoding."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import IO, NamedTuple, cast

from PIL import Image

from weebill.errors import ImageError, require_extra
from weebill.images.pixel_limit import check_pixels, open_avif

MAX_FILE_BYTES = 1_000_000_000
HEAD_BYTES = 32


class Format(NamedTuple):
    magic: bytes
    module: str
    reader: str
    suffixes: str
    # Bytes per pixel that the decoder holds beside Pillow's image.
    working_bytes: int = 0


# Readers are called directly, not through Image.open: no other format's code ever sees a user's
# file, and only the needed plugin is imported.
FORMATS = {
    "JPEG": Format(
        rb"\xff\xd8\xff", "PIL.JpegImagePlugin", "JpegImageFile", "jpg jpeg jpe jfif mpo"
    ),
    "PNG": Format(rb"\x89PNG", "PIL.PngImagePlugin", "PngImageFile", "png apng"),
    "WEBP": Format(rb"RIFF....WEBP", "PIL.WebPImagePlugin", "WebPImageFile", "webp", 13),
    "AVIF": Format(
        rb"....ftyp(?:....){0,5}avi[fs]", "PIL.AvifImagePlugin", "AvifImageFile", "avif", 12
    ),
    "HEIF": Format(
        rb"....ftyp(?:he[iv][cxms]|m[is]f1)", "pillow_heif", "HeifImageFile", "heic heif hif", 8
    ),
    "TIFF": Format(rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin", "TiffImageFile", "tif tiff", 8),
    "BMP": Format(rb"BM....\0\0", "PIL.BmpImagePlugin", "BmpImageFile", "bmp", 2),
    "GIF": Format(rb"GIF8[79]a", "PIL.GifImagePlugin", "GifImageFile", "gif", 1),
    "PPM": Format(rb"P[1-6]\s", "PIL.PpmImagePlugin", "PpmImageFile", "ppm pgm pbm pnm", 8),
}
SUFFIXES = frozenset(suffix for known in FORMATS.values() for suffix in known.suffixes.split())
_MAGIC = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), known.magic) for name, known in FORMATS.items()),
    re.DOTALL,
)


def format_of(head: bytes) -> str | None:
    """The format that a file's first bytes show, whatever the file is called."""
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


@cache
def _reader(name: str) -> Callable[[IO[bytes]], Image.Image]:
    if name == "HEIF":
        require_extra("heic", "pillow_heif")
    known = FORMATS[name]
    reader = getattr(import_module(known.module), known.reader)
    return cast("Callable[[IO[bytes]], Image.Image]", reader)


def read_header(stream: IO[bytes]) -> Image.Image:
    """Open the image without decoding it."""
    stream.seek(0)
    head = stream.read(HEAD_BYTES)
    if not head:
        raise ImageError("the file is empty")
    name = format_of(head)
    if name is None:
        raise ImageError(
            "not an image of a known format; "
            "save it as JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF or PNM"
        )
    stream.seek(0)
    image = open_avif(_reader(name), stream) if name == "AVIF" else _reader(name)(stream)
    check_pixels(image.size)
    return image


def decoding_bytes(header: Image.Image, scale: int, file_bytes: int) -> int:
    """Peak memory of decoding at 1/`scale` and flattening the colours, erring on the high side."""
    pixels = header.width * header.height
    # Pillow keeps four bytes a pixel for anything but 8-bit grey and palettes.
    per_pixel = 1 if header.mode in ("1", "L", "P") else 4
    if header.mode not in ("L", "RGB", "CMYK") or header.has_transparency_data:
        per_pixel += 9
    cost = pixels * per_pixel // scale**2 + 64 * header.width
    if header.format != "JPEG":
        working_bytes = FORMATS[header.format or ""].working_bytes
        return cost + (pixels * working_bytes + file_bytes if working_bytes else 0)
    if header.info.get("progressive"):
        # Every coefficient is held, in two bytes, until the last scan, whatever the scale.
        blocks = [across * down for _, across, down, _ in header.layer]  # type: ignore[attr-defined]
        cost += 2 * pixels * sum(blocks) // max(blocks)
    return cost
