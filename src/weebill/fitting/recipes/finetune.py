"""A pretrained backbone, cut and tuned with its exits, and taught by DINOv2 when time allows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from weebill.errors import UnavailableError
from weebill.fitting.budget import OverBudget
from weebill.fitting.job import Brief, Chain, Job, Plan, Recipe, Teacher
from weebill.fitting.recipes.learning import Course, learn
from weebill.fitting.recipes.sizing import Packing, plans_that_fit
from weebill.images import Preprocess
from weebill.nets.augment import Augmentation
from weebill.nets.backbones import DEFAULT_BACKBONE, load_backbone
from weebill.nets.cutting import cut_networks
from weebill.nets.distillation import Knowledge, Lesson
from weebill.nets.nested import NestedLoss, NestedNetwork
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
# Only the largest input has the detail to spare for zooming far in and out.
BOLD = replace(GENTLE, degrees=40, shift=0.3, scale=0.8, stretch=0.3)
COURSE = Course(GENTLE, "muon", 3e-3, weight_decay=0.05, epochs=25, largest_batch=64)
# Three points better on fine-grained photos than the default, at 1.7 times its latency.
DETAIL_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
SIDES = (160, 144, 128, 112, 96, 80, 64, 48)
_THUMBNAIL_SIDE, _ENLARGED_SIDE = 96, 128  # up to the one, enlarging to the other is enough
_ENLARGED_BYTES = 2**30  # very many thumbnails are enlarged less
_LESSON_WEIGHT = 3.0


def _plans(brief: Brief) -> Iterator[Plan]:
    """Small images are enlarged, to the size at which the backbone knows objects."""
    sketch, largest = brief.sketch, SIDES[0]
    if sketch.side <= _THUMBNAIL_SIDE:
        affordable = math.isqrt(_ENLARGED_BYTES // (3 * sketch.images))
        largest = min(_ENLARGED_SIDE, max(affordable, sketch.side, 64))
    inputs = sketch.input_sizes((side for side in SIDES if side <= largest), multiple=16)
    if _is_detailed(inputs[0]) and brief.backbone is None:
        try:
            whole = islice(_cuts(DETAIL_BACKBONE, brief), 1)
            yield from plans_that_fit(whole, inputs[:1], Packing(), brief, _build)
        except UnavailableError as error:
            brief.progress.warn(f"tuning the default backbone instead: {error}")
        except OverBudget:
            pass
    cuts = _cuts(brief.backbone or DEFAULT_BACKBONE, brief)
    yield from plans_that_fit(cuts, inputs, Packing(), brief, _build)


def _cuts(name: str, brief: Brief) -> Iterator[tuple[str, NestedNetwork]]:
    networks = cut_networks(load_backbone(name), brief.sketch.classes)
    for dropped in count():
        with seeded(brief.seed):
            if (network := next(networks, None)) is None:
                return
        yield Path(name).stem + f" less {dropped}" * bool(dropped), network


def _is_detailed(size: Preprocess) -> bool:
    return size.width * size.height > _ENLARGED_SIDE**2


def _build(network: NestedNetwork, job: Job) -> Chain:
    course = replace(COURSE, augmentation=BOLD) if _is_detailed(job.preprocess) else COURSE
    with seeded(job.seed):
        loss = _loss(network, job)
    return learn(job, course, Packing(), network, loss)


def _loss(network: NestedNetwork, job: Job) -> Loss:
    if job.hints is None:
        return NestedLoss()
    rows = torch.arange(len(job.labels))
    no_logits = torch.empty(0, len(rows), 0)  # the teacher was never told the classes
    knowledge = Knowledge(rows, no_logits, torch.tensor(job.hints))
    labels = job.labels.copy()
    labels[job.held_out] = -1
    width = network.feature_widths(*job.pixels.shape[1:3])[-1]
    return Lesson(
        NestedLoss(), knowledge, "neurons", labels, student_width=width, weight=_LESSON_WEIGHT
    )


def _teacher() -> Teacher:
    return Teacher(Preprocess(TEACHER_SIDE, TEACHER_SIDE), Transformer().describe)


RECIPE = Recipe(_plans, teacher=_teacher)
