"""Class-balanced, augmented batches from images held as uint8."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from weebill.nets.augment import Augmentation, Augmenter

COLOR_SAMPLE = 64  # images that show the axes of the data's colours
TURNED_SHARE = 0.3  # of the images whose class allows another hue


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    rows: Tensor  # where each example sits in the data, to look up what a teacher said of it
    motions: Tensor = torch.empty(0)  # of images: see `Augmenter.motions`


class Batches(Protocol):
    """What the training loop draws from."""

    def __len__(self) -> int:
        """Steps in one epoch."""

    def draw(self, step: int) -> Batch:
        """The same step gives the same batch, so that a run can resume."""


class ImageBatches:
    """Draws from `rows` alone, so nothing held out is ever oversampled into training.

    An epoch has as many images as `rows`. With `balance` 1 every class has the same share of it,
    and with 0 its share of the data.
    """

    def __init__(
        self,
        pixels: NDArray[np.uint8],
        labels: NDArray[np.intp],
        rows: NDArray[np.intp],
        augmentation: Augmentation,
        *,
        batch_size: int = 64,
        balance: float = 1.0,
        seed: int = 0,
    ) -> None:
        self.pixels, self.labels, self.seed = pixels, labels, seed
        # Per class, whether its images may be mirrored, and may change hue. See `symmetry`.
        self.mirror = np.zeros(labels.max() + 1, bool)
        self.hue = np.zeros(labels.max() + 1, bool)

        ordered = rows[np.argsort(labels[rows], kind="stable")]
        counts = np.unique(labels[rows], return_counts=True)[1]
        self._members = np.split(ordered, np.cumsum(counts)[:-1])
        shares = counts ** (1.0 - balance)
        self._quotas = np.ceil(max(len(rows), batch_size) * shares / shares.sum()).astype(int)
        self._batch_size = batch_size
        self._epoch, self._order = -1, ordered
        sample = ordered[:: -(-len(rows) // COLOR_SAMPLE)]
        self._augment = Augmenter(augmentation, pixels[sample], seed)

    def __len__(self) -> int:
        return int(self._quotas.sum()) // self._batch_size

    def draw(self, step: int) -> Batch:
        epoch, position = divmod(step, len(self))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._oversample(epoch)
        rows = self._order[position * self._batch_size :][: self._batch_size]
        labels = self.labels[rows]
        random = np.random.default_rng([self.seed, epoch, position + 1])
        mirror_draws, hue_draws, turns = random.random((3, len(rows)))
        motions = self._augment.motions(random, self.mirror[labels] & (mirror_draws < 0.5))
        images = self._augment(
            np.ascontiguousarray(self.pixels[rows]),
            random,
            motions,
            turns=turns * (self.hue[labels] & (hue_draws < TURNED_SHARE)),
        )
        return Batch(*map(torch.from_numpy, (images, labels, rows, motions)))

    def _oversample(self, epoch: int) -> NDArray[np.intp]:
        """A class repeats an image only once all of its images have had a turn."""
        random = np.random.default_rng([self.seed, epoch])
        drawn = [
            np.resize(random.permutation(members), quota)
            for members, quota in zip(self._members, self._quotas, strict=True)
        ]
        return random.permutation(np.concatenate(drawn))


def plain_batches(
    pixels: NDArray[np.uint8], rows: NDArray[np.intp], size: int = 64
) -> Iterator[Tensor]:
    """The images of `rows`, in order and unchanged."""
    for start in range(0, len(rows), size):
        yield torch.from_numpy(pixels[rows[start : start + size]])
