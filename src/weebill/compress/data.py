"""What the passes retrain on, and how they judge a candidate."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from weebill.compress.running import run_stages
from weebill.errors import DataError, ImageError
from weebill.images import UNKNOWN, Preprocess, Source, folds, group_numbers, scan
from weebill.model.sessions import batch_size
from weebill.model.sources import load_images
from weebill.nets.augment import PAPER
from weebill.nets.batches import ImageBatches
from weebill.nets.training import Loss, Schedule, cross_entropy
from weebill.progress import SILENT, Progress

RETRAINING = Schedule(epochs=4, rate=2e-3, weight_decay=0.05)
_FOLDS = 10


@dataclass(frozen=True)
class Data:
    """A network takes N x H x W x RGB in 0..255, as `batches` holds it.

    Every pass retrains by `schedule`, or not at all when that is None. `held_out` lists rows of
    the batches' images that they never draw. `judge` scores exported stages from 0 to 1, in place
    of accuracy on those rows.
    """

    batches: ImageBatches
    held_out: NDArray[np.intp]
    schedule: Schedule | None = RETRAINING
    loss: Loss = cross_entropy
    judge: Callable[[Sequence[bytes]], float] | None = None
    progress: Progress = SILENT

    @classmethod
    def read(
        cls, source: Source, size: int | tuple[int, int], classes: Sequence[str] | None = None
    ) -> "Data":
        """Labelled images as `fit` takes them, at a side or a width and a height.

        `classes` are the network's, in the order of its outputs; by default, the labels sorted.
        About a tenth of the images is held out, with bursts and copies kept together.
        """
        collection = load_images(source).for_fitting()
        preprocess = Preprocess(*((size, size) if isinstance(size, int) else size))
        read = []
        for example, seen in zip(collection, scan(collection, [preprocess]), strict=True):
            if isinstance(seen, ImageError):
                SILENT.warn(f"skipped {seen}")
            elif example.label != UNKNOWN:
                read.append((example.label, example.group, example.name, seen))
        if not read:
            raise DataError(f"{source} has no readable images of a class to retrain on")
        names, given, paths, images = zip(*read, strict=True)
        numbers = {name: number for number, name in enumerate(classes or sorted({*names}))}
        if strangers := sorted({*names} - {*numbers}):
            raise DataError(f"the label {strangers[0]!r} is not in classes: list all of them")
        labels = np.array([numbers[name] for name in names], np.intp)
        groups = group_numbers(labels, given, paths, [each.signature for each in images])
        held_out = _a_tenth(folds(labels, groups, _FOLDS))
        pixels = np.stack([each.pixels[0] for each in images])
        batches = ImageBatches(pixels, labels, np.flatnonzero(~held_out), PAPER, balance=0.5)
        return cls(batches, np.flatnonzero(held_out))

    @property
    def example(self) -> Tensor:
        """Two training images, to run a network on."""
        return self.batches.draw(0).inputs[:2]

    @property
    def frame(self) -> NDArray[np.uint8]:
        return np.array(self.batches.pixels[:1])

    def part(self, share: float, *, rate_factor: float = 1.0) -> "Data":
        """With the schedule's epochs, and the time that is left, cut to `share`."""
        if self.schedule is None:
            return self
        epochs, deadline, now = self.schedule.epochs, self.schedule.deadline, time.monotonic()
        schedule = replace(
            self.schedule,
            epochs=epochs and share * epochs,
            deadline=deadline and now + share * (deadline - now),
            rate=rate_factor * self.schedule.peak_rate,
        )
        return replace(self, schedule=schedule)

    def accuracy(self, stages: Sequence[bytes], head: Callable[[Tensor], Tensor]) -> float:
        """`head` turns what the last stage puts out into class scores."""
        if self.judge is not None:
            return self.judge(stages)
        if not len(self.held_out):
            raise DataError("no images are held out to measure accuracy on: list some in held_out")
        outputs = np.concatenate(list(run_stages(stages, self.images(self.held_out))))
        with torch.no_grad():
            guesses = head(torch.from_numpy(outputs)).argmax(dim=-1).numpy()
        return float(np.mean(guesses == self.batches.labels[self.held_out]))

    def images(self, rows: NDArray[np.intp]) -> Iterator[NDArray[np.uint8]]:
        """In batches that suit ONNX Runtime."""
        pixels = self.batches.pixels
        size = batch_size(pixels.shape[2], pixels.shape[1])
        return (pixels[rows[start : start + size]] for start in range(0, len(rows), size))


def _a_tenth(numbers: NDArray[np.intp]) -> NDArray[np.bool_]:
    """The filled fold that is nearest to that size; small classes leave some folds empty."""
    sizes = np.bincount(numbers[numbers >= 0], minlength=_FOLDS)
    misses = np.where(sizes > 0, np.abs(sizes - len(numbers) / _FOLDS), np.inf)
    from_middle = np.abs(np.arange(_FOLDS) - _FOLDS // 2)
    return np.asarray(numbers == np.lexsort((from_middle, misses))[0])
