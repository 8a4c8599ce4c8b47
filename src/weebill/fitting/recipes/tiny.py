"""Our own nested network, trained from scratch with all of its exits and code prefixes at once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from weebill.fitting.job import Brief, Plan, Recipe
from weebill.fitting.recipes.learning import Course, learn
from weebill.fitting.recipes.sizing import Fitting, Form, Packing, plans_that_fit, roomy
from weebill.nets.augment import Augmentation
from weebill.nets.nested import NestedLoss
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
_ROOMY_SIDE = 32


def _plans(brief: Brief) -> Iterator[Plan]:
    """Enlarging an image adds nothing to a network that has seen no others."""
    sketch = brief.sketch
    enough = min((side for side in SIDES if side >= max(sketch.side, 32)), default=SIDES[0])
    inputs = sketch.input_sizes((side for side in SIDES if side <= enough), multiple=8)
    typical = _form(_TYPICAL, PACKING, brief).network
    is_tight = TIGHT.size_to_reach(Fitting(typical, inputs[0], sketch.classes, brief.budget))
    packing = TIGHT if is_tight else PACKING
    forms = (_form(design, packing, brief) for design in DESIGNS)
    return roomy(plans_that_fit(forms, inputs, packing, brief), _ROOMY_SIDE)


def _form(design: Design, packing: Packing, brief: Brief) -> Form:
    with seeded(brief.seed):
        network = tiny_network(design, brief.sketch.classes)
    channels = "-".join(map(str, design.channels[: 4 if design.stages == 3 else 3]))
    build = partial(learn, COURSE, packing, network, NestedLoss())
    return Form(f"{channels} channels, {design.stages}-stage", network, build)


RECIPE = Recipe(_plans)
