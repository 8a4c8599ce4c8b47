"""Lightweight CNN-FC (Zhou, Dai and Wang, 2019), trained as in its paper: balanced, with SGD."""

from collections.abc import Iterator

from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe
from weebill.fitting.recipes.learning import Course, learn
from weebill.fitting.recipes.sizing import Packing, plans_that_fit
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
    networks = ((f"beta {beta}", _network(beta, brief)) for beta in _BETAS)
    return plans_that_fit(networks, [Preprocess(SIDE, SIDE)], PACKING, brief, _build)


def _network(beta: int, brief: Brief) -> NestedNetwork:
    with seeded(brief.seed):
        classifier = create_network("cnn-fc", brief.sketch.classes, beta=beta)
    return NestedNetwork.of(classifier.features, classifier.head)


def _build(network: NestedNetwork, job: Job) -> Chain:
    return learn(job, COURSE, PACKING, network, NestedLoss())


RECIPE = Recipe(_plans)
