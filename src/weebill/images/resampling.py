"""Antialiased stretching of an area to a size, alike for arrays and Pillow's images."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from weebill.images.boxes import Box, Size

# Cheap shrinking by whole factors stops this far short of the target. The filter that does the
# rest then sets the sharpness, which so stays the same for a small photo and a large frame.
REDUCING_GAP = 1.5
_STRIP_PIXELS = 2**18
_Window = tuple[int, int, int, int]


def resample(source: Image.Image | NDArray[np.uint8], area: Box, size: Size) -> Image.Image:
    """Only the pixels in reach of `area` are touched, so a small box in a large frame is cheap."""
    width, height = source.shape[1::-1] if isinstance(source, np.ndarray) else source.size
    left, right, across = _reach(area[0], area[2], size[0], width)
    top, bottom, down = _reach(area[1], area[3], size[1], height)
    window, factors = (left, top, right, bottom), (across, down)
    if isinstance(source, np.ndarray):
        image = _reduced_array(source, window, factors)
    else:
        image = _reduced(source, window, factors)
    x0, x1 = (area[0] - left) / across, (area[2] - left) / across
    y0, y1 = (area[1] - top) / down, (area[3] - top) / down
    return image.resize(size, Image.Resampling.BILINEAR, (x0, y0, x1, y1))


def _reduced(image: Image.Image, window: _Window, factors: Size) -> Image.Image:
    if factors != (1, 1):
        return image.reduce(factors, window)
    return image if window == (0, 0, *image.size) else image.crop(window)


def _reduced_array(rgb: NDArray[np.uint8], window: _Window, factors: Size) -> Image.Image:
    """Strip by strip. Fresh memory for a copy of a whole frame would cost more than reducing it."""
    (left, top, right, bottom), (across, down) = window, factors
    width, flat, row = right - left, rgb.ravel().data, 3 * rgb.shape[1]

    def strip(start: int, end: int) -> Image.Image:
        image = Image.new("RGB", (width, end - start), None)
        image.frombytes(flat[start * row + 3 * left :], "raw", "RGB", row)
        return _reduced(image, (0, 0, *image.size), factors)

    step = down * max(1, _STRIP_PIXELS // (width * down))
    if factors == (1, 1) or bottom - top <= 2 * step:
        return strip(top, bottom)
    whole = Image.new("RGB", (math.ceil(width / across), math.ceil((bottom - top) / down)), None)
    for start in range(top, bottom, step):
        whole.paste(strip(start, min(start + step, bottom)), (0, (start - top) // down))
    return whole


def _reach(start: float, end: float, target: int, length: int) -> tuple[int, int, int]:
    """Along one axis: the first and last pixel that the filter reads, and the whole factor."""
    step = (end - start) / target
    factor = max(1, int(step / REDUCING_GAP))
    pad = math.ceil(max(step, 1) / 2 / factor) * factor
    return max(0, math.floor(start) - pad), min(length, math.ceil(end) + pad), factor
