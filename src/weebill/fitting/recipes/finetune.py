"""A pretrained backbone, cut and tuned with its exits, and taught by DINOv2 when time allows."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from weebill.errors import UnavailableError
from weebill.fitting.budget import OverBudget
from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe, Sketch, Teacher
from weebill.fitting.recipes.learning import Course, learn
from weebill.fitting.recipes.sizing import Form, Packing, plans_that_fit, roomy
from weebill.images import Preprocess
from weebill.nets.augment import Augmentation
from weebill.nets.backbones import DEFAULT_BACKBONE, load_backbone
from weebill.nets.cutting import cut_networks
from weebill.nets.distillation import Knowledge, Lesson
from weebill.nets.nested import NestedLoss, NestedNetwork
from weebill.nets.patches import PatchLesson
from weebill.nets.slimming import can_slim, slimmed
from weebill.nets.teacher import TEACHER_SIDE, Transformer
from weebill.nets.training import Loss, seeded

# isort: split
import torch  # after weebill.nets, which names a missing extra

GENTLE = Augmentation(
    degrees=12,
    shift=0.12,
    scale=0.3,
    stretch=0.2,
    brightness=0.4,
    contrast=0.3,
    saturation=0.15,
    pca=0.1,
    noise=0.02,
    erase=0.7,
)
ZOOMING = replace(GENTLE, degrees=20, shift=0.3, scale=0.8, stretch=0.3)
BOLD = replace(ZOOMING, degrees=40)
COURSE = Course(
    GENTLE, "muon", 3e-3, weight_decay=0.05, epochs=25, largest_batch=64, refit_share=0.4
)
PACKING = Packing()
# Three points better on fine-grained photos than the default, at 1.7 times its latency.
DETAIL_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
SIDES = tuple(range(160, 40, -8))
_THUMBNAIL_SIDE, _ENLARGED_SIDE = 96, 128  # up to the one, enlarging to the other is enough
_ENLARGED_BYTES = 2**30  # very many thumbnails are enlarged less
_ROOMY_SHARE = 0.66  # of the largest side
_SLIM_SHARES = (0.75, 0.5)  # of the widened channels
_SLIMMING_BATCHES, _SLIMMING_IMAGES, _HASTY_SLIMMING_IMAGES = 8, 256, 96
_LESSON_WEIGHT, _PATCH_WEIGHT = 3.0, 6.0
_MAP_SIDE, _MOST_MAPPED_IMAGES = 6, 8000  # a map takes 55 KB, and many images have less need of it


def _plans(brief: Brief) -> Iterator[Plan]:
    """Small images are enlarged, to the size at which the backbone knows objects."""
    sketch, largest = brief.sketch, SIDES[0]
    if sketch.side <= _THUMBNAIL_SIDE:
        affordable = math.isqrt(_ENLARGED_BYTES // (3 * sketch.images))
        largest = min(_ENLARGED_SIDE, max(affordable, sketch.side, 64))
    inputs = sketch.input_sizes((side for side in SIDES if side <= largest), multiple=8)
    names = [brief.backbone or DEFAULT_BACKBONE]
    if _is_detailed(inputs[0]) and brief.backbone is None:
        names.insert(0, DETAIL_BACKBONE)

    is_free = False
    for name in names:
        try:
            backbone = load_backbone(name)
            whole = next(_cuts(backbone, brief, early_exit=True))
            yield from plans_that_fit([_form(name, whole, brief)], inputs[:1], PACKING, brief)
            is_free = True
        except OverBudget:
            continue
        except UnavailableError as error:
            if name != DETAIL_BACKBONE or brief.backbone:
                raise
            brief.progress.warn(f"tuning the default backbone instead: {error}")
    if not is_free:
        plans = plans_that_fit(_lesser_forms(name, backbone, brief), inputs, PACKING, brief)
        yield from roomy(plans, _ROOMY_SHARE * largest)


def _lesser_forms(name: str, backbone: Any, brief: Brief) -> Iterator[Form]:
    """With no early exit, then ever slimmer, and then ever shorter."""
    cuts = _cuts(backbone, brief, early_exit=False)
    yield _form(name, longest := next(cuts), brief)
    shares = _SLIM_SHARES if can_slim(longest) else ()
    for share in shares:
        yield _form(name, longest, brief, share)
    for dropped, cut in enumerate(cuts, 1):
        form = _form(name, cut, brief, min(shares, default=None))
        yield form._replace(name=f"{form.name}, less {dropped} blocks", is_last_resort=True)


def _cuts(backbone: Any, brief: Brief, early_exit: bool) -> Iterator[NestedNetwork]:
    networks = cut_networks(backbone, brief.sketch.classes, early_exit)
    while True:
        with seeded(brief.seed):
            network = next(networks, None)
        if network is None:
            return
        yield network


def _form(backbone: str, network: NestedNetwork, brief: Brief, share: float | None = None) -> Form:
    name, build = Path(backbone).stem, partial(_build, network, share, brief.sketch)
    if share is None:
        return Form(name, network, build)
    # Which channels stay depends on the images, but what they cost does not.
    noise = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)
    return Form(f"{name} at {share:.0%}", slimmed(network, share, torch.from_numpy(noise)), build)


def _is_detailed(size: Preprocess) -> bool:
    return size.width * size.height > _ENLARGED_SIDE**2


def _augmentation(sketch: Sketch, size: Preprocess) -> Augmentation:
    """Zooming far needs detail to spare, and would lose the ends of a long image."""
    if min(sketch.side, size.width) <= _THUMBNAIL_SIDE or size.width != size.height:
        return GENTLE
    return BOLD if _is_detailed(size) else ZOOMING


def _build(network: NestedNetwork, share: float | None, sketch: Sketch, job: Job) -> Chain:
    course = replace(COURSE, augmentation=_augmentation(sketch, job.preprocess))
    if share is not None:
        batches = course.batches(job, job.train, job.seed)
        drawn = torch.cat([batches.draw(step).inputs for step in range(_SLIMMING_BATCHES)])
        images = _SLIMMING_IMAGES if job.final else _HASTY_SLIMMING_IMAGES
        network = slimmed(network, share, drawn[:images])
    network = copy.deepcopy(network)  # the loss will listen to it
    with seeded(job.seed):
        loss = _loss(network, job)
    return learn(course, PACKING, network, loss, job)


def _loss(network: NestedNetwork, job: Job) -> Loss:
    if job.hints is None:
        return NestedLoss()
    rows = torch.arange(len(job.labels))
    no_logits = torch.empty(0, len(rows), 0)  # the teacher was never told the classes
    whole, patches = torch.tensor(job.hints).tensor_split([2], dim=1)
    knowledge = Knowledge(rows, no_logits, whole.flatten(1))
    labels = job.labels.copy()
    labels[job.held_out] = -1
    width = network.feature_widths(*job.pixels.shape[1:3])[-1]
    lesson = Lesson(
        NestedLoss(), knowledge, "neurons", labels, student_width=width, weight=_LESSON_WEIGHT
    )
    if not patches.numel():
        return lesson
    before_pooling = network.stages[-1].get_submodule("branch.0")
    maps = patches.reshape(len(patches), _MAP_SIDE, _MAP_SIDE, -1)
    return PatchLesson(lesson, maps, before_pooling, width, _PATCH_WEIGHT)


def _teacher(sketch: Sketch) -> Teacher:
    transformer = Transformer(map_side=_MAP_SIDE * (sketch.images <= _MOST_MAPPED_IMAGES))
    return Teacher(Preprocess(TEACHER_SIDE, TEACHER_SIDE), transformer.describe)


RECIPE = Recipe(_plans, teacher=_teacher)
