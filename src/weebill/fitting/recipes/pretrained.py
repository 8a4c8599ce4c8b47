"""A frozen timm backbone, with an exit after several of its blocks and weights in 8 bits."""

from collections.abc import Sequence
from functools import cache

from weebill.fitting.budget import Budget, has_room, stage_allowance
from weebill.fitting.costs import untrained_plans
from weebill.fitting.job import Brief, Chain, Plan, Recipe
from weebill.images import Preprocess
from weebill.nets.backbones import DEFAULT_BACKBONE, load_backbone
from weebill.nets.export import export_stages
from weebill.nets.frozen import FrozenBackbone

_SIDES = (224, 192, 160, 128, 96, 64)
_SMALLEST_UNLIMITED = 96
_BYTES_A_WEIGHT = 0.85  # at the least, deflated; spares exporting what can't fit


def _plans(brief: Brief) -> list[Plan]:
    """The whole network on a smaller image beats its first blocks on a large one."""
    sketch, budget = brief.sketch, brief.budget
    network = load_backbone(brief.backbone or DEFAULT_BACKBONE)

    @cache
    def chain_at(size: Preprocess) -> Chain:
        return _chain(
            FrozenBackbone(network, size.width, size.height), size, sketch.classes, budget
        )

    def stages_at(size: Preprocess) -> Sequence[bytes]:
        return chain_at(size).stages

    # These networks know objects of a certain size, so small images gain from being enlarged.
    enough = max(_SMALLEST_UNLIMITED, 3 * sketch.side)
    inputs = sketch.input_sizes((min(side, enough) for side in _SIDES), multiple=32)
    return untrained_plans(inputs, stages_at, lambda job: chain_at(job.preprocess), brief)


def _chain(backbone: FrozenBackbone, size: Preprocess, classes: int, budget: Budget) -> Chain:
    """The longest cut that the size budget has room for."""
    *longer, shortest = backbone.cuts()
    for cut in longer:
        allowance = stage_allowance(budget, cut.widths, classes)
        if allowance is None or _BYTES_A_WEIGHT * cut.weights <= allowance:
            stages = export_stages(cut.stages, size.width, size.height)
            if has_room(budget, stages, cut.widths, classes):
                return Chain(stages, gist=cut.gist)
    return Chain(export_stages(shortest.stages, size.width, size.height), gist=shortest.gist)


# Of recipes that do equally well on the images at hand, this one does best on others.
RECIPE = Recipe(_plans, trains=False, wins_ties=True)
