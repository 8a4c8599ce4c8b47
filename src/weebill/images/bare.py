"""Small JPEGs and PNGs that hold nothing but the picture go straight to Pillow's decoders.

For a thumbnail, Pillow's reader takes as long over the header as decoding takes. Any file with
more in it than the parts named here (EXIF, a profile, transparency) is left to that reader.
"""

import os
import struct
import zlib
from functools import lru_cache
from typing import NamedTuple

from PIL import Image

MOST_PIXELS = 512 * 512
DECODING_BYTES = 8 * MOST_PIXELS  # at the most
_MOST_FILE_BYTES = 2**17
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)

_SEGMENT, _FRAME = struct.Struct(">HH"), struct.Struct(">BHHB")
_FRAMES = 0xFFC0, 0xFFC1, 0xFFC2
_TABLES = 0xFFC4, 0xFFDB, 0xFFDD
_JFIF, _JFIF_BYTES, _SCAN = 0xFFE0, 16, 0xFFDA
_MOST_HEADER_BYTES = 2048
_JPEG_MODES = {1: "L", 3: "RGB"}  # by components

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_CHUNK, _PNG_HEADER = struct.Struct(">I4s"), struct.Struct(">II5s4x")
_PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}  # 8 bits, not interlaced


class Bare(NamedTuple):
    is_jpeg: bool
    mode: str
    size: tuple[int, int]
    stream: bytes

    def decode(self, scale: int) -> Image.Image:
        """A JPEG shrinks by `scale`, which is 1, 2, 4 or 8."""
        is_jpeg, mode, (width, height), stream = self
        image = Image.new(mode, (-(-width // scale), -(-height // scale)))
        if is_jpeg:
            image.frombytes(stream, "jpeg", mode, "", scale, 0)
        else:
            image.frombytes(stream, "zip", mode)
        return image


def small_file(path: "str | os.PathLike[str]") -> bytes | None:
    """Its bytes, if they are few. A file object would take twice as long."""
    size = os.stat(path).st_size  # noqa: PTH116
    if not 0 < size <= _MOST_FILE_BYTES:
        return None
    descriptor = os.open(path, _READING)
    try:
        content = os.read(descriptor, size + 1)
    finally:
        os.close(descriptor)
    return content if len(content) == size else None


def as_bare(content: bytes) -> Bare | None:
    if len(content) > DECODING_BYTES:
        return None
    try:
        bare = _jpeg(content) if content.startswith(b"\xff\xd8") else _png(content)
    except (struct.error, KeyError):
        return None
    return bare if bare and 0 < bare.size[0] * bare.size[1] <= MOST_PIXELS else None


def _jpeg(content: bytes) -> Bare | None:
    layout = _jpeg_layout(content[: content.find(b"\xff\xda", 0, _MOST_HEADER_BYTES) + 4])
    return layout and Bare(True, *layout, content)


@lru_cache(maxsize=256)  # the files of one folder mostly start alike
def _jpeg_layout(header: bytes) -> tuple[str, tuple[int, int]] | None:
    """The decoder trusts this size, so segments must follow each other with no gap or doubt."""
    place, frame = 2, None
    while True:
        marker, length = _SEGMENT.unpack_from(header, place)
        if marker == _SCAN:
            break
        if marker in _FRAMES and frame is None:
            frame = _FRAME.unpack_from(header, place + 4)
        elif length < 2 or not (marker in _TABLES or (marker == _JFIF and length <= _JFIF_BYTES)):
            return None
        place += 2 + length
    if frame is None or frame[0] != 8:
        return None
    return _JPEG_MODES[frame[3]], (frame[2], frame[1])


def _png(content: bytes) -> Bare | None:
    if not content.startswith(_PNG_START):
        return None
    width, height, layout = _PNG_HEADER.unpack_from(content, len(_PNG_START))
    place = len(_PNG_START) + _PNG_HEADER.size
    parts: list[bytes] = []
    if zlib.crc32(content[12 : place - 4]) != int.from_bytes(content[place - 4 : place], "big"):
        return None
    while True:
        length, kind = _CHUNK.unpack_from(content, place)
        if kind == b"IEND":
            return Bare(False, _PNG_MODES[layout], (width, height), b"".join(parts))
        if kind == b"IDAT":
            parts.append(content[place + 8 : place + 8 + length])
        elif kind != b"pHYs":
            return None
        place += 12 + length
