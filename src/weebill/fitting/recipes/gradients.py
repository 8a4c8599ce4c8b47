"""Oriented gradient histograms, with colour unless it is absent or misleads."""

import numpy as np

from weebill.fitting.budget import Budget, has_room
from weebill.fitting.costs import feature_widths, untrained_plans
from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe
from weebill.images import Preprocess, folds
from weebill.methods.dfe_tuning import choose_shrinkage, fold_pairs
from weebill.methods.gradients import GradientHistograms

_SIDES = (64, 48, 32, 24, 16)
_GRIDS = (10, 8, 6, 4, 3)  # cells a side
_IMAGES_FOR_FINEST = 2000


def _plans(brief: Brief) -> list[Plan]:
    sketch, budget = brief.sketch, brief.budget

    def stages_at(size: Preprocess) -> list[bytes]:
        return [_descriptor(size, True, sketch.images, sketch.classes, budget).graph()]

    inputs = sketch.input_sizes(min(side, max(_SIDES[-1], sketch.side)) for side in _SIDES)
    return untrained_plans(inputs, stages_at, _build, brief)


def _descriptor(
    size: Preprocess, coloured: bool, images: int, classes: int, budget: Budget
) -> GradientHistograms:
    """With the finest grid that the images and the size budget bear."""
    stretch = (size.width / size.height) ** 0.5
    for grid in _GRIDS[images < _IMAGES_FOR_FINEST :]:
        cells = round(grid * stretch), round(grid / stretch)
        descriptor = GradientHistograms((size.width, size.height), cells, colour=coloured)
        stages = [descriptor.graph()]
        if has_room(budget, stages, feature_widths(stages, size), classes):
            break
    return descriptor


def _build(job: Job) -> Chain:
    coloured = any(np.diff(image).any() for image in job.pixels)
    counts = len(job.pixels), len(job.classes)
    descriptor = _descriptor(job.preprocess, coloured, *counts, job.budget)
    if coloured:
        features = descriptor.transform(job.pixels)
        pairs = fold_pairs(folds(job.labels, job.groups, 3))
        without = features[:, : descriptor.directions * descriptor.cells[0] * descriptor.cells[1]]
        accuracies = [choose_shrinkage(X, job.labels, pairs)[1] for X in (features, without)]
        descriptor.set_params(colour=accuracies[0] >= accuracies[1])
    return Chain([descriptor.graph()])


RECIPE = Recipe(_plans, trains=False)
