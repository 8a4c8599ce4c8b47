"""The DFE paper's recipe: 32 x 32 grey pixels, and DFE in its plain form."""

import numpy as np

from weebill.fitting.budget import deflated_bytes, stage_allowance
from weebill.fitting.costs import inputs_that_fit
from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe
from weebill.images import Preprocess
from weebill.methods.graphs import LUMA, Graph

_SIDES = (32, 16, 8, 4)  # at the last, this is the cheapest model that there is


def _plans(brief: Brief) -> list[Plan]:
    sketch, budget = brief.sketch, brief.budget

    def has_room(size: Preprocess) -> bool:
        allowance = stage_allowance(budget, [size.width * size.height], sketch.classes)
        return allowance is None or deflated_bytes(_stages(size)) <= allowance

    inputs = sketch.input_sizes(min(side, max(8, sketch.side)) for side in _SIDES)
    inputs = [*filter(has_room, inputs)] or inputs[-1:]
    fitting = inputs_that_fit(inputs, _stages, sketch.classes, budget) or inputs[-1:]
    return [Plan(size, _build) for size in fitting]


def _stages(size: Preprocess) -> list[bytes]:
    graph = Graph(size.width, size.height)
    grey = graph.mix(graph.planes(), np.divide(LUMA, 255))
    return [graph.finish(grey, size.width * size.height)]


def _build(job: Job) -> Chain:
    return Chain(_stages(job.preprocess), whiten=False)


RECIPE = Recipe(_plans, trains=False)
