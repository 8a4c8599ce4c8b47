"""Choosing networks and input sizes that will keep a budget, before any of them is trained."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from weebill.fitting.budget import Budget, deflated_bytes, stage_allowance
from weebill.fitting.costs import forecast, inputs_that_fit, likely_file
from weebill.fitting.job import Brief, Chain, Job, Plan
from weebill.images import Preprocess
from weebill.nets.export import SMALLEST_QUANTIZED, export_stages
from weebill.nets.nested import NestedNetwork

_FEWEST_BITS = 4
_HARMLESS_BITS = 6  # down to these, rounding needs no retraining


class Fitting(NamedTuple):
    """A network, and all that decides what it will cost."""

    network: NestedNetwork
    size: Preprocess
    classes: int
    budget: Budget


@dataclass(frozen=True)
class Packing:
    """How a recipe's network goes into a model file."""

    ordered: bool = False
    # What a size budget is planned on; any room left buys more. A plan on fewer bits than plain
    # rounding bears is met by `compress.to_size`.
    planned_bits: int = _HARMLESS_BITS
    smallest_quantized: int = SMALLEST_QUANTIZED

    def export(self, fitting: Fitting) -> list[bytes]:
        """With as many bits a weight as the budget has room for."""
        for bits in range(8, _FEWEST_BITS - 1, -1):
            stages = self.stages(fitting.network, fitting.size, bits)
            if self.excess_bytes(fitting, stages) <= 0:
                break
        return stages

    def size_to_reach(self, fitting: Fitting) -> int | None:
        """The stages' bytes, for a network that only compression will bring within the budget."""
        if fitting.budget.size is None or self.planned_bits >= _HARMLESS_BITS:
            return None
        stages = self.stages(fitting.network, fitting.size, _HARMLESS_BITS)
        excess = self.excess_bytes(fitting, stages)
        return deflated_bytes(stages) - excess if excess > 0 else None

    def stages(
        self, network: NestedNetwork, size: Preprocess, bits: int | None = None
    ) -> list[bytes]:
        return export_stages(
            list(network.stages),
            size.width,
            size.height,
            bits=bits or self.planned_bits,
            smallest_quantized=self.smallest_quantized,
        )

    def is_far_too_large(self, fitting: Fitting) -> bool:
        """Spares exporting it: deflating saves under two bits a weight."""
        weights = sum(weight.numel() for weight in fitting.network.stages.parameters())
        return weights * (self.planned_bits - 2) / 8 > (fitting.budget.size or math.inf)

    def excess_bytes(self, fitting: Fitting, stages: Sequence[bytes]) -> int:
        network, size, classes, budget = fitting
        widths = network.feature_widths(size.height, size.width)
        allowance = stage_allowance(budget, widths, classes, self.ordered)
        return 0 if allowance is None else deflated_bytes(stages) - allowance


class Form(NamedTuple):
    """A network to measure, and how to build a chain that will cost as much."""

    name: str
    network: NestedNetwork
    build: Callable[[Job], Chain]
    is_last_resort: bool = False  # wanted only if no earlier form fits at all


def plans_that_fit(
    forms: Iterable[Form], inputs: Sequence[Preprocess], packing: Packing, brief: Brief
) -> Iterator[Plan]:
    """Each form at its largest input, unless a better one could have that input too.

    `forms` run from the best to the smallest. Raises if none keeps the budget.
    """
    budget, classes, larger = brief.budget, brief.sketch.classes, inputs
    for name, network, build, is_last_resort in brief.progress.track(forms, "Planning"):
        if is_last_resort and larger is not inputs:
            return
        stages_at = cache(partial(packing.stages, network))
        fitting = Fitting(network, inputs[0], classes, budget)
        if (
            packing.is_far_too_large(fitting)
            or packing.excess_bytes(fitting, stages_at(inputs[0])) > 0
        ):
            continue
        if sizes := inputs_that_fit(larger, stages_at, classes, budget):
            latency = likely_file(stages_at(sizes[0]), sizes[0], classes, budget).latency_ms
            yield Plan(sizes[0], build, name, latency)
            if not (larger := larger[: -len(sizes)]):
                return
    if larger is inputs:
        stages = stages_at(inputs[-1])
        size = (budget.size or 0) + packing.excess_bytes(fitting, stages)
        cost = forecast(stages, inputs[-1], classes, budget)._replace(size=size)
        if refusal := budget.refusal(cost):
            raise refusal
        yield Plan(inputs[-1], build, name, cost.latency_ms)  # it fits by a hair


def roomy(plans: Iterable[Plan], side: float) -> Iterator[Plan]:
    """Those with an input of this side or, if there are none, the largest input first.

    A wide network on a cramped input learns quickest, so it would win a race, and then end worst.
    """
    cramped, has_roomy = [], False
    for plan in plans:
        if plan.preprocess.width * plan.preprocess.height >= side**2:
            has_roomy = True
            yield plan
        else:
            cramped.append(plan)
    if not has_roomy:
        yield from reversed(cramped)
