"""Random changes to whole batches of images.

Colour, PCA jitter, Gaussian noise and rotation are those of Zhou, Dai and Wang (2019), section 4.
Every amount is drawn most often near zero, so an unchanged image stays typical of its class even
where classes differ only in brightness, size or tilt. Mirroring and turning the hue are not small
changes: `symmetry` finds the classes that allow them.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from weebill.nets.warp import Floats, warp

MID_GREY = 128
TRUE_COLOR_SHARE = 0.3  # of images, so that classes may differ by a shade
_GREY = np.full((3, 3), 1 / 3)
# The cross product with the grey axis, about which hues turn.
_ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


@dataclass(frozen=True)
class Augmentation:
    """The largest amount of each change; zero leaves it out.

    Noise, blur and erasing each reach a quarter of the images.
    """

    degrees: float = 0
    shift: float = 0  # as a share of the side
    scale: float = 0  # this and the next four are logarithms of a factor
    stretch: float = 0
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca: float = 0  # in deviations along the principal axes of the data's colours
    noise: float = 0  # a deviation, as a share of the image's mean, so dark images survive
    blur: float = 0  # the length of a smear, as a share of the side
    erase: float = 0  # the side of a covered patch, as a share of the image's


# The paper's four, with shift and scale.
PAPER = Augmentation(
    degrees=10,
    shift=0.1,
    scale=0.15,
    brightness=0.4,
    contrast=0.4,
    saturation=0.4,
    pca=0.2,
    noise=0.05,
)


class Augmenter:
    """Turns uint8 N x H x W x RGB into float32 of the same shape and range."""

    def __init__(self, amounts: Augmentation, sample: NDArray[np.uint8], seed: int) -> None:
        """`sample` is some training images, for their size and the axes of their colours."""
        self.amounts = amounts
        self._size = np.array([sample.shape[2], sample.shape[1]])  # x before y
        variances, axes = np.linalg.eigh(np.cov(sample.reshape(-1, 3), rowvar=False, bias=True))
        self._color_axes = axes * np.sqrt(variances.clip(min=0))
        # Drawing noise costs more than all the rest, so images take windows of one long draw.
        noise = np.random.default_rng(seed).standard_normal(sample[0].size + 2**16, np.float32)
        self._noise_windows = np.lib.stride_tricks.sliding_window_view(noise, sample[0].size)

    def __call__(
        self,
        pixels: NDArray[np.uint8],
        random: Generator,
        motions: Floats,
        turns: NDArray[np.float64],
    ) -> Floats:
        """Per image, `turns` is the share of a full turn of hue."""
        images = warp(pixels, motions, self._colors(random, turns))
        # A batch is in random order, so a slice of it is a random choice of images.
        to_blur, to_erase, to_speckle, _ = np.array_split(images, 4)
        for amount, change, chosen in [
            (self.amounts.blur, self._blur, to_blur),
            (self.amounts.erase, self._erase, to_erase),
            (self.amounts.noise, self._add_noise, to_speckle),
        ]:
            if amount and len(chosen):
                change(chosen, random)
        return images

    def motions(self, random: Generator, mirrored: NDArray[np.bool_]) -> Floats:
        """N x 2 x 3, from a new pixel's (x, y, 1) to its source."""
        amounts, count = self.amounts, len(mirrored)
        angle, zoom, stretch = _jitter(random, 3, count)
        # A long image turns less, or its ends would leave the frame.
        angle *= math.radians(amounts.degrees) * self._size.min() / self._size.max()
        wide = np.exp(amounts.scale * zoom + amounts.stretch * stretch / 2) * (1 - 2 * mirrored)
        tall = np.exp(amounts.scale * zoom - amounts.stretch * stretch / 2)
        cos, sin = np.cos(angle), np.sin(angle)
        linear = np.stack([wide * cos, -tall * sin, wide * sin, tall * cos], -1).reshape(-1, 2, 2)
        centre = (self._size - 1) / 2
        offset = centre - linear @ centre + amounts.shift * self._size * _jitter(random, count, 2)
        return np.dstack([linear, offset]).astype(np.float32)

    def _colors(self, random: Generator, turns: NDArray[np.float64]) -> Floats:
        amounts, count = self.amounts, len(turns)
        brightness, contrast, saturation = (
            np.exp(amount * _jitter(random, count, 1, 1))
            for amount in (amounts.brightness, amounts.contrast, amounts.saturation)
        )
        mix = contrast * (_GREY + saturation * (hue_matrices(turns) - _GREY))
        tint = amounts.pca * self._color_axes @ _jitter(random, count, 3, 1) / MID_GREY
        colors: Floats = (brightness * np.dstack([mix, 1 - contrast + tint])).astype(np.float32)
        colors[random.random(count) < TRUE_COLOR_SHARE] = np.eye(3, 4)
        return colors

    def _blur(self, images: Floats, random: Generator) -> None:
        """Smear by another length along each axis, as distance and motion do."""
        for lines in (images, images.swapaxes(1, 2)):
            side = lines.shape[1]
            length = 1 + int(self.amounts.blur * side * random.random())
            kept = side - length + 1
            total = lines[:, :kept].copy(order="K")
            for start in range(1, length):
                total += lines[:, start : start + kept]
            np.multiply(total, 1 / length, out=lines[:, length // 2 :][:, :kept])

    def _erase(self, images: Floats, random: Generator) -> None:
        centres, sides = self._size * random.random((2, len(images), 2))
        reach = self.amounts.erase * sides / 2
        boxes = np.hstack([centres - reach, centres + reach]).clip(min=0).astype(int)
        shades = 255 * random.random(len(images)) ** 2
        for image, (left, top, right, bottom), shade in zip(images, boxes, shades, strict=True):
            image[top:bottom, left:right] = shade

    def _add_noise(self, images: Floats, random: Generator) -> None:
        noise = self._noise_windows[random.integers(len(self._noise_windows), size=len(images))]
        deviations = self.amounts.noise * random.random(len(images), np.float32) * _means(images)
        noise *= deviations[:, None]
        images += noise.reshape(images.shape)
        images.clip(0, 255, out=images)


def hue_matrices(turns: NDArray[np.float64]) -> NDArray[np.float64]:
    """N x 3 x 3 rotations of RGB about the grey axis."""
    angles = 2 * math.pi * turns.reshape(-1, 1, 1)
    turned = np.cos(angles) * (np.eye(3) - _GREY) + np.sin(angles) * _ABOUT_GREY
    return np.asarray(_GREY + turned)


def _jitter(random: Generator, *shape: int) -> NDArray[np.float64]:
    return random.triangular(-1, 0, 1, shape)


def _means(images: Floats) -> Floats:
    means: Floats = images.reshape(len(images), -1).mean(axis=1)
    return means
