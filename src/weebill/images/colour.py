"""From any way of storing colour to 8-bit sRGB, as a viewer shows it on a white page."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from weebill.errors import ImageError

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

BITS_PER_SAMPLE_TAG = 258
# A profile that moves no colour by more levels than this is sRGB under another name.
UNSEEN_SHIFT = 2


def eight_bits(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Levels 0 to 255 from booleans, 16 bits, floats in 0..1, or any numbers in 0..255."""
    if array.dtype == np.uint8:
        return array
    if array.dtype == np.bool_:
        return array.astype(np.uint8) * np.uint8(255)
    if array.dtype.kind == "u" and array.dtype.itemsize == 2 and array.max() > 255:
        return np.asarray(array >> 8, np.uint8)
    allowed = "give uint8, uint16, floats in 0..1 or numbers in 0..255"
    if array.dtype.kind not in "iuf":
        raise ImageError(f"got pixels of type {array.dtype}; {allowed}")
    low, high = array.min(), array.max()
    # Resampling and rounding leave floats a hair outside their range.
    if not (low >= -0.01 and high <= 255.01):
        raise ImageError(f"got {array.dtype} pixels from {low:g} to {high:g}; {allowed}")
    if array.dtype.kind == "f":
        array = np.rint(array * 255 if high <= 1.01 else array).clip(0, 255)
    return array.astype(np.uint8)


def checked_array(array: NDArray[Any]) -> NDArray[np.uint8]:
    """An array as C-contiguous 8-bit grey (H x W), RGB or RGBA."""
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise ImageError(
            f"got an array of shape {array.shape}; give one image as height x width x 3 (RGB), "
            "x 4 (RGBA) or height x width (grey)"
        )
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    return np.ascontiguousarray(eight_bits(array))


def flatten(image: Image.Image) -> Image.Image:
    """An opaque image in a mode that can be resampled: L, RGB or CMYK."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _deep_grey(image)
    if image.has_transparency_data:
        if image.mode == "La":
            image = image.convert("LA")
        layer = image if image.mode in ("LA", "RGBA") else image.convert("RGBA")
        page = Image.new(layer.mode[:-1], image.size, "white")
        page.paste(layer, mask=layer)
        return page
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _deep_grey(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns such images white.
    levels = stored = np.asarray(image)
    if image.mode == "I" and (image.format == "PPM" or 255 < levels.max() < 2**16):
        levels = levels.clip(0).astype(np.uint16)
    # A file states its depth, so a dark one stays dark.
    if image.format and levels.dtype.kind == "u":
        has_12_bits = getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE_TAG) == (12,)
        levels = levels >> (4 if has_12_bits else 8)
    grey = eight_bits(levels)
    if "transparency" in image.info:
        grey[stored == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """A flattened image as RGB, or as L where it is plain grey."""
    transform = _transform(profile, image.mode) if profile else None
    if transform:
        return transform.apply(image)
    return image.convert("RGB") if image.mode == "CMYK" else image


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """None when the profile changes nothing, or is unusable: viewers ignore those too."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except (ImageCms.PyCMSError, OSError):
        return None
    levels = np.array([0, 60, 120, 190, 255], np.uint8)
    grid = np.stack(np.meshgrid(*[levels] * len(mode)), axis=-1)
    probe = Image.frombytes(mode, (grid.size // len(mode), 1), grid.tobytes())
    shift = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(shift).max() > UNSEEN_SHIFT else None
