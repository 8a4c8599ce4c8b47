"""Lightweight CNN-FC (Zhou, Dai and Wang, 2019), trained as in its paper: balanced, with SGD."""

from collections.abc import Iterator
from functools import partial

from weebill.fitting.job import Brief, Plan, Recipe
from weebill.fitting.recipes.learning import Course, learn
from weebill.fitting.recipes.sizing import Form, Packing, plans_that_fit
from weebill.images import Preprocess
from weebill.nets.architectures import SIDE, create_network
from weebill.nets.augment import PAPER
from weebill.nets.nested import NestedLoss, NestedNetwork
from weebill.nets.training import seeded

COURSE = Course(PAPER, "sgd", 0.1, weight_decay=5e-4, epochs=40, largest_batch=128, balance=1)
# The dense layer holds nearly all of the weights, so a budget compresses and then narrows that.
PACKING = Packing(planned_bits=2)
_BETAS = (256, 128, 64, 32, 16)


def _plans(brief: Brief) -> Iterator[Plan]:
    forms = (_form(beta, brief) for beta in _BETAS)
    return plans_that_fit(forms, [Preprocess(SIDE, SIDE)], PACKING, brief)


def _form(beta: int, brief: Brief) -> Form:
    with seeded(brief.seed):
        classifier = create_network("cnn-fc", brief.sketch.classes, beta=beta)
    network = NestedNetwork.of(classifier.features, classifier.head)
    return Form(f"beta {beta}", network, partial(learn, COURSE, PACKING, network, NestedLoss()))


RECIPE = Recipe(_plans)
