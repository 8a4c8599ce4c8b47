"""The whole job: read the data, try the recipes, keep the best model."""

import json
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from time import monotonic
from typing import TypeVar

from weebill.errors import DataError
from weebill.fitting import recipes
from weebill.fitting.budget import Budget
from weebill.fitting.clock import Clock
from weebill.fitting.cluster import cluster
from weebill.fitting.dataset import Dataset, check_class_count
from weebill.fitting.fitted import Fitted, check_nothing_is_lost, checked_destination
from weebill.fitting.job import Brief, Recipe, Sketch
from weebill.fitting.search import Search
from weebill.fitting.workers import Workers
from weebill.images import UNKNOWN, Source
from weebill.model.archive import deflate
from weebill.model.file import AnyPath
from weebill.model.gallery import Gallery, gallery_beside
from weebill.model.sources import load_images
from weebill.progress import SILENT, Progress
from weebill.units import Amount, parse_bytes, parse_milliseconds, parse_seconds

T = TypeVar("T")


def fit(
    *data: Source,
    recipe: str | Recipe | None = None,
    max_size: Amount | None = None,
    max_latency: Amount | None = None,
    max_memory: Amount | None = None,
    max_uplink: Amount | None = None,
    time: Amount | None = None,
    slowdown: float = 1,
    seed: int = 0,
    backbone: str | None = None,
    keep_images: bool | None = None,
    replaces: AnyPath | None = None,
    ray: str | None = None,
    started: float | None = None,
    progress: Progress = SILENT,
) -> Fitted:
    """Fit a model to labelled images; `save` then writes it.

    Limits are text with a unit ("500KB", "2ms", "10m"), or numbers of bytes, milliseconds and
    seconds. `slowdown` is how many times slower than this machine the device is.

    `replaces` names the model that this one will be saved over: images that were removed or
    relabelled in its gallery are then not learned from. `ray` is a cluster's HOST:PORT. `time`
    counts from this call, or from `started`, on `time.monotonic`.
    """
    started = monotonic() if started is None else started
    if not 0 < slowdown < math.inf:
        raise DataError(f"the slowdown is {slowdown}; it must be a positive number")
    if backbone and recipe not in (None, *recipes.WITH_BACKBONE):
        raise DataError(
            f"got the backbone {backbone} for a recipe that has none: "
            f"leave it out, or choose {' or '.join(recipes.WITH_BACKBONE)}"
        )
    latency_ms = _parsed(max_latency, parse_milliseconds)
    budget = Budget(
        _parsed(max_size, parse_bytes),
        latency_ms and latency_ms / slowdown,
        _parsed(max_memory, parse_bytes),
        _parsed(max_uplink, parse_bytes),
        _parsed(time, parse_seconds),
        slowdown,
    )
    statements = _statements(replaces)
    chosen = recipes.choose(recipe)
    clock = Clock(progress, started)
    with cluster(ray, clock) if ray else nullcontext(Workers()) as workers:
        collection = load_images(*data).for_fitting()
        if not collection:
            raise DataError("the data has only a test split, which plays no part in fitting")
        for problem in collection.problems:
            progress.warn(problem)
        names = {*collection.labels} - {UNKNOWN}
        check_class_count(len(names))
        budget = replace(budget, label_bytes=len(deflate(json.dumps(sorted(names)).encode())))
        sketch = Sketch(len(collection), len(names), *collection.typical_size())
        search = Search(chosen, Brief(sketch, budget, seed, clock, backbone), clock, workers)
        dataset = Dataset(collection, search.inputs, keep_images is not False, statements, clock)
        progress.say(f"{len(dataset.labels):,} images in {len(dataset.classes)} classes")
        if replaces is not None:
            check_nothing_is_lost(replaces, dataset.classes)
        best, tried, interrupted = search.run(dataset)
    return Fitted(best, tried, dataset, keep_images, interrupted, progress)


def _parsed(amount: Amount | None, parse: Callable[[Amount], T]) -> T | None:
    return None if amount is None else parse(amount)


def _statements(model: AnyPath | None) -> dict[str, str | None]:
    """By id, the label that a person gave an image, or None if they removed it."""
    if model is None or not gallery_beside(checked_destination(model)).exists():
        return {}
    with Gallery(gallery_beside(model)) as gallery:
        stated = (record for record in gallery.records(images=False) if record.stated)
        return {record.id: None if record.removed else record.label for record in stated}
