"""Spatial PACT of the image and its edges, at up to three sizes: for places and textures."""

import numpy as np

from weebill.fitting.budget import Budget, has_room
from weebill.fitting.costs import feature_widths, untrained_plans
from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe
from weebill.images import Preprocess
from weebill.methods.descriptors.pact import SpatialPACT
from weebill.model.arrays import Bytes

_SIDES = (256, 128, 64, 32)
_COMPONENTS = (40, 20, 10, 4)
_SMALLEST_SIDE = 16  # pixels; a histogram of fewer is mostly noise
_MOST_SCALES = 3


def _plans(brief: Brief) -> list[Plan]:
    sketch, budget = brief.sketch, brief.budget

    def stages_at(size: Preprocess) -> list[bytes]:
        noise = np.random.default_rng(0).integers(0, 256, (2, size.height, size.width, 3), np.uint8)
        return _stages(noise, sketch.classes, budget)

    inputs = sketch.input_sizes(min(side, max(_SIDES[-1], sketch.side)) for side in _SIDES)
    return untrained_plans(inputs, stages_at, _build, brief)


def _stages(pixels: Bytes, classes: int, budget: Budget) -> list[bytes]:
    height, width = pixels.shape[1:3]
    scales = int(np.clip(np.log2(min(width, height) / _SMALLEST_SIDE) + 1, 1, _MOST_SCALES))
    coloured = any(np.diff(image).any() for image in pixels)
    descriptor = SpatialPACT((width, height), levels=1, scales=scales, sobel=True, colour=coloured)
    for components in _COMPONENTS:
        stages = [descriptor.set_params(n_components=components).fit(pixels).graph()]
        if has_room(budget, stages, feature_widths(stages, Preprocess(width, height)), classes):
            break
    return stages


def _build(job: Job) -> Chain:
    return Chain(_stages(job.pixels, len(job.classes), job.budget))


RECIPE = Recipe(_plans, trains=False)
