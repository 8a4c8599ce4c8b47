"""Labelled examples through a model's stages, in batches and on all cores."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from weebill.errors import ImageError
from weebill.images import Example, Scanned, parallel_map, scan
from weebill.model.arrays import Floats

if TYPE_CHECKING:
    from weebill.model.tiers import LoadedTier


class Batch(NamedTuple):
    errors: list[ImageError]
    read: list[tuple[Example, Scanned]]
    embeddings: list[Floats]  # for each exit, a row for each of `read`; no exits without one


def embedded(
    whole: "LoadedTier", examples: Iterable[Example], keep: bool, max_memory: int | None = None
) -> Iterator[Batch]:
    """`keep` and `max_memory` are `scan`'s."""
    wanted = [whole.manifest.preprocess]

    def embed(some: list[Example]) -> Batch:
        batch, scans = (
            Batch([], [], []),
            scan(some, wanted, keep=keep, sign=False, max_memory=max_memory),
        )
        for example, seen in zip(some, scans, strict=True):
            if isinstance(seen, ImageError):
                batch.errors.append(seen)
            else:
                batch.read.append((example, seen))
        if batch.read:
            pixels = np.array([seen.pixels[0] for _, seen in batch.read])
            batch.embeddings.extend(whole.embeddings(pixels))
        return batch

    remaining = iter(examples)
    return parallel_map(embed, iter(lambda: list(islice(remaining, whole.batch_size)), []))
