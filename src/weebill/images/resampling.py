"""Antialiased stretching of an area to a size, alike for arrays and Pillow's images."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from weebill.images.boxes import Box, Size

# Cheap shrinking by whole factors stops this far short of the target. The filter that does the
# rest then sets the sharpness, which so stays the same for a small photo and a large frame.
REDUCING_GAP = 1.5


def resample(source: Image.Image | NDArray[np.uint8], area: Box, size: Size) -> Image.Image:
    """Only the pixels in reach of `area` are touched, so a small box in a large frame is cheap."""
    width, height = source.shape[1::-1] if isinstance(source, np.ndarray) else source.size
    left, right, across = _reach(area[0], area[2], size[0], width)
    top, bottom, down = _reach(area[1], area[3], size[1], height)
    if isinstance(source, np.ndarray):
        image = _window_of(source, left, top, (right - left, bottom - top))
        window = 0, 0, *image.size
    else:
        image, window = source, (left, top, right, bottom)
    if across > 1 or down > 1:
        image = image.reduce((across, down), window)
    elif window != (0, 0, *image.size):
        image = image.crop(window)
    x0, x1 = (area[0] - left) / across, (area[2] - left) / across
    y0, y1 = (area[1] - top) / down, (area[3] - top) / down
    return image.resize(size, Image.Resampling.BILINEAR, (x0, y0, x1, y1))


def _window_of(rgb: NDArray[np.uint8], left: int, top: int, size: Size) -> Image.Image:
    """With one copy, where `Image.fromarray` of a slice makes two and clears the image first."""
    image, row = Image.new("RGB", size, None), 3 * rgb.shape[1]
    image.frombytes(rgb.ravel()[top * row + 3 * left :].data, "raw", "RGB", row)
    return image


def _reach(start: float, end: float, target: int, length: int) -> tuple[int, int, int]:
    """Along one axis: the first and last pixel that the filter reads, and the whole factor."""
    step = (end - start) / target
    factor = max(1, int(step / REDUCING_GAP))
    pad = math.ceil(max(step, 1) / 2 / factor) * factor
    return max(0, math.floor(start) - pad), min(length, math.ceil(end) + pad), factor
