"""One image from any source: opened once, decoded no larger than needed, and shown upright."""

import io
import os
import threading
from pathlib import Path
from types import TracebackType
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from weebill.errors import ImageError, WeebillError
from weebill.images import colour, formats
from weebill.images.bare import DECODING_BYTES, Bare, as_bare, small_file
from weebill.images.boxes import Box, Size
from weebill.images.pixel_limit import own_limit
from weebill.images.resampling import REDUCING_GAP, resample

ImageInput: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]"
Pixels: TypeAlias = NDArray[np.uint8]

ORIENTATION_TAG = 274
# By EXIF orientation: what makes the stored image upright. From 5 on, the axes swap.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UINT8 = np.dtype(np.uint8)
_callers_files = threading.Lock()


class TooLargeError(ImageError):
    """Raised before decoding, which would take `needed` bytes."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


def rgb_array(image: Image.Image) -> Pixels:
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    width, height = rgb.size
    return np.ndarray((height, width, 3), _UINT8, rgb.tobytes())


def named_error(name: str, error: Exception) -> ImageError:
    if isinstance(error, TooLargeError):
        return TooLargeError(f"{name}: {error}", error.needed)
    if isinstance(error, WeebillError):
        cause = str(error)
    elif isinstance(error, OSError) and error.strerror:
        cause = error.strerror.lower()
    elif isinstance(error, MemoryError):
        cause = "there isn't enough memory to decode it; scale it down"
    else:
        detail = " ".join(str(error).split()) or type(error).__name__
        cause = f"the file is damaged or truncated ({detail}); copy or save it again"
    return ImageError(f"{name}: {cause}")


def encoded_bytes(source: ImageInput) -> bytes | None:
    """The file behind `source`; None when it is pixels already."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if isinstance(source, (str, os.PathLike)):
        if content := small_file(source):
            return content
        with open(source, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs as much again
            if os.fstat(file.fileno()).st_size > formats.MAX_FILE_BYTES:
                limit = formats.MAX_FILE_BYTES // 10**9
                raise ImageError(f"the file is past the limit of {limit} GB; scale it down")
            return file.read()
    if isinstance(source, Image.Image) and _is_undecoded(source):
        stream: IO[bytes] = source.fp  # type: ignore[attr-defined]
        with _callers_files:
            position = stream.tell()
            stream.seek(0)
            data = stream.read()
            stream.seek(position)
        return data
    return None


def _is_undecoded(image: Image.Image) -> bool:
    """Whether the image is as Image.open left it, so that its file says all there is to say."""
    return (
        image._im is None
        and (image.format in formats.FORMATS or image.format == "MPO")
        and getattr(image, "fp", None) is not None
        and not getattr(image, "decoderconfig", None)
        and image.tell() == 0
    )


class Picture:
    """Use it as a context manager: whatever fails inside becomes an ImageError with its name."""

    def __init__(
        self, source: ImageInput, name: str | None = None, max_memory: int | None = None
    ) -> None:
        self._name = name
        self._source = source
        self._max_memory = max_memory
        self._stream: IO[bytes] | None = None
        self._decoded: dict[int, Image.Image | Pixels] = {}
        self.header: Image.Image | None = None
        self.bare: Bare | None = None  # in place of a header
        self._is_jpeg_file, self._orientation = False, 1

    def __enter__(self) -> "Picture":
        try:
            self._open(self._source)
        except Exception as error:
            self.__exit__(type(error), error, None)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._stream:
            self._stream.close()
        # Decoders raise nearly every built-in exception on damaged files.
        if isinstance(error, Exception):
            raise named_error(self._name or _name_of(self._source), error) from error

    @own_limit
    def _open(self, source: ImageInput) -> None:
        if isinstance(source, np.ndarray):
            array = colour.checked_array(source)
            self.size: Size = array.shape[1], array.shape[0]
            is_rgb = array.shape[2:] == (3,)
            self._decoded[1] = array if is_rgb else colour.flatten(Image.fromarray(array))
            return
        path = source if isinstance(source, (str, os.PathLike)) else None
        data = encoded_bytes(source) if path is None else small_file(path)
        has_room = self._max_memory is None or self._max_memory >= DECODING_BYTES
        if data and has_room and (bare := as_bare(data)):
            self.bare, self.size, self._is_jpeg_file = bare, bare.size, bare.is_jpeg
            return
        if data is not None:
            self._stream = io.BytesIO(data)
        elif path is not None:
            self._stream = Path(path).open("rb")  # noqa: SIM115 - closed in __exit__
        if self._stream:
            header = formats.read_header(self._stream)
            self._is_jpeg_file = header.format == "JPEG"
        elif isinstance(source, Image.Image):
            if source._im is None and getattr(source, "fp", True) is None:
                raise ImageError("its file was closed before it was read; call load() first")
            header = source
            self._decoded[1] = _loaded(source)
        else:
            raise ImageError(
                f"got a {type(source).__name__}; give a path, bytes, a PIL image or a NumPy array"
            )
        if not header.width or not header.height:
            raise ImageError("it has no pixels")
        self.header = header
        self._orientation = _orientation(header)
        self.size = header.size[::-1] if self._orientation >= 5 else header.size

    def coarsest_scale(self, area: Box, size: Size, gap: float = REDUCING_GAP) -> int:
        """By how much decoding may shrink the image and leave `gap` times `size` in `area`."""
        if not self._is_jpeg_file:
            return 1
        spare = min((area[2] - area[0]) / size[0], (area[3] - area[1]) / size[1]) / gap
        return 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1

    def cheapest_scale(self, area: Box, size: Size) -> int:
        """A scale that is fine enough and decoded already, if there is one."""
        coarsest = self.coarsest_scale(area, size)
        return max((scale for scale in self._decoded if scale <= coarsest), default=coarsest)

    @own_limit
    def render(self, area: Box, size: Size, scale: int | None = None) -> Image.Image:
        """`area` of the upright image, stretched to `size`, in sRGB or grey."""
        if self.bare and size == self.size and area == (0, 0, *size) and not self._decoded:
            whole = self._decoded[1] = self.bare.decode(1)
            return whole
        scale = scale or self.coarsest_scale(area, size)
        if scale not in self._decoded:
            self._decoded[scale] = self._decode(scale)
        x0, y0, x1, y1 = self._stored_area(area)
        # Turning and colour management come last, where the pixels are fewest.
        image = resample(
            self._decoded[scale],
            (x0 / scale, y0 / scale, x1 / scale, y1 / scale),
            size[::-1] if self._orientation >= 5 else size,
        )
        if self._orientation != 1:
            image = image.transpose(UPRIGHT[self._orientation])
        return colour.to_srgb(image, self.header.info.get("icc_profile") if self.header else None)

    def _stored_area(self, area: Box) -> Box:
        x0, y0, x1, y1 = area
        width, height = self.size
        if self._orientation in (2, 3, 6, 7):
            x0, x1 = width - x1, width - x0
        if self._orientation in (3, 4, 7, 8):
            y0, y1 = height - y1, height - y0
        return (y0, x0, y1, x1) if self._orientation >= 5 else (x0, y0, x1, y1)

    def _decode(self, scale: int) -> Image.Image:
        if self.bare:
            return self.bare.decode(scale)
        assert self._stream and self.header
        image = formats.read_header(self._stream) if self._decoded else self.header
        if self._max_memory is not None:
            self._check_memory(image, scale, self._max_memory)
        if scale > 1:
            image.draft(None, (image.width // scale, image.height // scale))
        return _loaded(image)

    def _check_memory(self, header: Image.Image, scale: int, allowed: int) -> None:
        assert self._stream
        needed = formats.decoding_bytes(header, scale, self._stream.seek(0, os.SEEK_END))
        if needed > allowed:
            raise TooLargeError(
                f"decoding this {header.width} x {header.height} {header.format} needs about "
                f"{needed / 1e6:.1f} MB, and {allowed / 1e6:.1f} MB is allowed; send a smaller "
                "image or a baseline JPEG, or allow more memory",
                needed,
            )


def _loaded(image: Image.Image) -> Image.Image:
    image.load()
    return colour.flatten(image)


def _name_of(source: ImageInput) -> str:
    if isinstance(source, (str, os.PathLike)):
        return str(source)
    return str(getattr(source, "filename", "") or "image")


def _orientation(image: Image.Image) -> int:
    """TIFF and HEIC readers turn the image themselves. Like viewers, ignore damaged EXIF."""
    if not image.info.get("exif") or image.format in ("TIFF", "HEIF"):
        return 1
    exif = Image.Exif()
    try:
        exif.load(image.info["exif"])
        orientation = exif.get(ORIENTATION_TAG)
    except Exception:
        return 1
    return int(orientation) if orientation in UPRIGHT else 1
