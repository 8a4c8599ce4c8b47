"""The DFE paper's recipe: 32 x 32 grey pixels, and DFE in its plain form."""

import numpy as np

from weebill.fitting.budget import has_room
from weebill.fitting.costs import untrained_plans
from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe
from weebill.images import Preprocess
from weebill.methods.graphs import LUMA, Graph

_SIDES = (32, 16, 8, 4)  # at the last, this is the cheapest model that there is


def _plans(brief: Brief) -> list[Plan]:
    sketch, budget = brief.sketch, brief.budget

    def is_small_enough(size: Preprocess) -> bool:
        return has_room(budget, _stages(size), [size.width * size.height], sketch.classes)

    inputs = sketch.input_sizes(min(side, max(8, sketch.side)) for side in _SIDES)
    inputs = [*filter(is_small_enough, inputs)] or inputs[-1:]
    return untrained_plans(inputs, _stages, _build, brief)


def _stages(size: Preprocess) -> list[bytes]:
    graph = Graph(size.width, size.height)
    grey = graph.mix(graph.planes(), np.divide(LUMA, 255))
    return [graph.finish(grey, size.width * size.height)]


def _build(job: Job) -> Chain:
    return Chain(_stages(job.preprocess), whiten=False)


RECIPE = Recipe(_plans, trains=False)
