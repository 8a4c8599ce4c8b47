"""Our own nested network, trained from scratch with all of its exits and code prefixes at once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe
from weebill.fitting.recipes.learning import Course, learn
from weebill.fitting.recipes.sizing import Fitting, Packing, plans_that_fit
from weebill.nets.augment import Augmentation
from weebill.nets.nested import NestedLoss, NestedNetwork
from weebill.nets.tiny import Design, tiny_network
from weebill.nets.training import seeded

AUGMENTATION = Augmentation(
    degrees=12,
    shift=0.1,
    scale=0.18,
    stretch=0.12,
    brightness=1.0,
    contrast=0.8,
    saturation=0.6,
    pca=0.3,
    noise=0.08,
    blur=0.1,
    erase=0.4,
)
COURSE = Course(AUGMENTATION, "muon", 0.015, weight_decay=0.1, epochs=50, largest_batch=256)
PACKING = Packing(ordered=True, smallest_quantized=1000)
# Where a size has no room for the typical design, a wider one compressed beats a narrower one.
TIGHT = replace(PACKING, planned_bits=3)
# From the best to the smallest: with 43 classes, files of about 110 KB down to 9 KB.
DESIGNS = (
    Design((16, 32, 48, 64), 32),
    Design((16, 32, 48, 48), 32),
    Design((16, 32, 32, 48), 32),
    Design((16, 32, 32, 32), 32),
    Design((16, 32, 32, 32), 32, stages=2),
    Design((16, 16, 32, 32), 16, stages=2),
    Design((16, 16, 32, 32), 16, stages=1),
    Design((8, 16, 16, 16), 16, stages=1),
    Design((8, 8, 8, 8), 8, stages=1),
)
SIDES = (64, 48, 40, 32, 24, 16)
_TYPICAL = DESIGNS[2]
_LEAST_SIDE_FOR_WIDTH = 32  # below this, a narrower network on a larger input comes first


def _plans(brief: Brief) -> Iterator[Plan]:
    """Enlarging an image adds nothing to a network that has seen no others."""
    sketch = brief.sketch
    enough = min((side for side in SIDES if side >= max(sketch.side, 32)), default=SIDES[0])
    inputs = sketch.input_sizes((side for side in SIDES if side <= enough), multiple=8)
    typical = Fitting(_network(_TYPICAL, brief), inputs[0], sketch.classes, brief.budget)
    packing = TIGHT if TIGHT.size_to_reach(typical) else PACKING
    networks = ((_name(design), _network(design, brief)) for design in DESIGNS)
    plans = plans_that_fit(networks, inputs, packing, brief, partial(_build, packing))
    cramped = []
    for plan in plans:
        if plan.preprocess.width * plan.preprocess.height < _LEAST_SIDE_FOR_WIDTH**2:
            cramped.append(plan)
        else:
            yield plan
    yield from reversed(cramped)


def _name(design: Design) -> str:
    channels = design.channels[: 4 if design.stages == 3 else 3]
    return f"{'-'.join(map(str, channels))} channels, {design.stages}-stage"


def _network(design: Design, brief: Brief) -> NestedNetwork:
    with seeded(brief.seed):
        return tiny_network(design, brief.sketch.classes)


def _build(packing: Packing, network: NestedNetwork, job: Job) -> Chain:
    return learn(job, COURSE, packing, network, NestedLoss())


RECIPE = Recipe(_plans)
