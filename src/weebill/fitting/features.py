"""Running stages over many images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weebill.errors import TrainingError
from weebill.images import Preprocess, parallel_map
from weebill.model.arrays import Bytes, Floats
from weebill.model.sessions import Stage, batch_size

# Least and greatest level, and how much larger than the input the frame is: that softens noise.
_BLANKS = ((0, 0, 1), (128, 128, 1), (255, 255, 1), (0, 12, 2), (0, 255, 1), (0, 255, 4))
_DRAWS = 4
# Of the pixels that a worker is given at once.
_CHUNK_BYTES, _CHUNK_IMAGES = 2**24, 1000


@dataclass(frozen=True)
class Describer:
    """From pixels to each exit's features, by the stages just as devices will run them."""

    graphs: Sequence[bytes]

    def __reduce__(self) -> tuple[type, tuple[Sequence[bytes]]]:
        return Describer, (self.graphs,)  # sessions can't travel

    @cached_property
    def _stages(self) -> list[Stage]:
        return [Stage(graph) for graph in self.graphs]

    def __call__(self, pixels: Bytes) -> list[Floats]:
        size = batch_size(pixels.shape[2], pixels.shape[1])
        batches = (pixels[start : start + size] for start in range(0, len(pixels), size))
        by_exit = zip(*parallel_map(self._run, batches), strict=True)
        return [np.concatenate(parts) for parts in by_exit]

    def _run(self, batch: Bytes) -> list[Floats]:
        inputs: list[NDArray[Any]] = [batch]
        exits = []
        for stage in self._stages:
            features, *inputs = stage.run(inputs)
            if not np.isfinite(features).all():
                raise TrainingError(
                    "a stage puts out values that are not finite; try another recipe"
                )
            exits.append(features)
        return exits


def in_chunks(images: Iterable[Bytes], size: int) -> Iterator[Bytes]:
    remaining = iter(images)
    return map(np.stack, iter(lambda: list(islice(remaining, size)), []))


def chunk_size(preprocess: Preprocess) -> int:
    return max(1, min(_CHUNK_BYTES // (3 * preprocess.width * preprocess.height), _CHUNK_IMAGES))


def gathered(chunks: Iterable[Sequence[Floats]], count: int) -> list[Floats]:
    """The features of `count` images, joined without a second copy."""
    results: list[Floats] = []
    start = 0
    for exits in chunks:
        results = results or [np.empty((count, *part.shape[1:]), np.float32) for part in exits]
        for result, part in zip(results, exits, strict=True):
            result[start : start + len(part)] = part
        start += len(exits[0])
    return results


def blank_features(describe: Describer, preprocess: Preprocess) -> list[Floats]:
    """By exit, the mean features of what a covered, blinded or broken camera gives."""
    generator = np.random.default_rng(0)

    def frame(low: int, high: int, scale: int) -> Bytes:
        shape = scale * preprocess.height, scale * preprocess.width, 3
        return preprocess.apply(generator.integers(low, high, shape, np.uint8, endpoint=True))

    frames = [frame(*kind) for kind in _BLANKS for _ in range(_DRAWS)]
    exits = describe(np.stack(frames))
    return [features.reshape(len(_BLANKS), _DRAWS, -1).mean(axis=1) for features in exits]
