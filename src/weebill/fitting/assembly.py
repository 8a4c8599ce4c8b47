"""From a candidate to a model that keeps its budgets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weebill.device.evaluation import Row
from weebill.fitting.budget import (
    FEWEST_COLUMNS,
    Budget,
    Cost,
    OverBudget,
    deflated_bytes,
    plan_columns,
)
from weebill.fitting.candidate import Candidate, Study
from weebill.fitting.exits import FittedExit, fit_exit
from weebill.fitting.features import Describer
from weebill.fitting.heads import LONGEST_SENT, HeadPlan
from weebill.fitting.packaging import Package, measured
from weebill.fitting.trials import judged_rows
from weebill.model.arrays import Bytes
from weebill.model.file import Model
from weebill.model.matching import TOP, answers, judge

_FIRST_CODE_LENGTHS = (4,)
_EARLY_CODE_LENGTHS = (16,)
_LAST_CODE_LENGTHS = (8, 16, LONGEST_SENT)
_SLACK_BYTES = 64  # a revision's and a measurement's digits may still grow
_CLASS_BYTES, _BYTES_A_COLUMN = 10, 2
_HEADROOM = 1.03  # so that the user's own measurement keeps the limit too
_NEAR_MISS = 1.2  # one high reading is no reason to throw a training away
_MORE_READINGS = 2  # that must outvote it


@dataclass(frozen=True)
class Assembled:
    model: Model
    codes: Bytes  # of the images of classes, as the gallery stores them
    held_out: list[Row]  # as the largest tier answered them, fold after fold
    first_fold: int  # how many of those every recipe is judged on
    has_gist: bool
    enrolled_bytes: int  # at most, that saving adds for the gallery's other classes

    @property
    def accuracy(self) -> float:
        return self.model.manifest.tiers[-1].accuracy or 0

    @cached_property
    def file_bytes(self) -> int:
        return len(self.model.to_bytes())

    @property
    def first_fold_accuracy(self) -> float:
        right = sum(row.predicted == row.truth for row in self.held_out[: self.first_fold])
        return right / (self.first_fold or 1)

    @property
    def cost(self) -> Cost:
        tier = self.model.manifest.tiers[-1]
        latency_ms, memory = _HEADROOM * tier.latency_ms, round(_HEADROOM * tier.memory_bytes)
        return Cost(self.file_bytes + self.enrolled_bytes + _SLACK_BYTES, latency_ms, memory)


def assemble(candidate: Candidate, images: int, budget: Budget) -> Assembled:
    """The longest prefix of the chain that keeps every budget, fitted on about that many images."""
    assembly = _Assembly(candidate, candidate.study(images), budget)
    for exits in range(len(candidate.chain.stages), 1, -1):
        try:
            return assembly.within_budget(exits)
        except OverBudget:
            continue
    return assembly.within_budget(1)


@dataclass(frozen=True)
class _Assembly:
    candidate: Candidate
    study: Study
    budget: Budget

    def within_budget(self, exits: int) -> Assembled:
        assembled = self._within_size(exits)
        refusal = self.budget.refusal(assembled.cost)
        if refusal and refusal.excess <= _NEAR_MISS and assembled.cost.size <= self._size:
            for _ in range(_MORE_READINGS):
                assembled = replace(assembled, model=measured(assembled.model))
                if refusal := self.budget.refusal(assembled.cost):
                    break
        if refusal:
            raise refusal
        return assembled

    @property
    def _size(self) -> float:
        return self.budget.size or math.inf

    def _within_size(self, exits: int) -> Assembled:
        """Or the smallest that there is."""
        chain, sample = self.candidate.chain, self.study.sample
        widths = [self.study.telling(number).shape[1] for number in range(exits)]
        classes = len(self.candidate.workshop.dataset.classes)
        # Columns that only the final fit had the images to fill would upset its thresholds.
        rank = min((len(train) for train, _ in sample.folds), default=len(sample.labels)) - 1
        limit = self._size
        room = limit - _SLACK_BYTES - deflated_bytes(chain.stages[:exits])
        while True:
            columns = plan_columns(widths, classes, chain.ordered, room, rank)
            if columns is None and exits > 1:
                raise OverBudget("has no room for its exits")
            assembled = self._with_columns(columns or [FEWEST_COLUMNS])
            if assembled.cost.size <= limit or columns is None:
                return assembled
            room -= assembled.cost.size - limit + 0.02 * room

    def _with_columns(self, columns: Sequence[int]) -> Assembled:
        candidate, sample = self.candidate, self.study.sample
        chain, dataset = candidate.chain, candidate.workshop.dataset
        exits, trains = self._exits(columns), candidate.entry.recipe.trains
        notes = {
            "recipe": candidate.entry.name,
            "images": len(dataset.labels),
            "held_out": sample.description,
            "refitted": "all" if chain.trial_stages or not trains else "projections",
            "budget": self.budget.stated,
        }
        package = Package(candidate.preprocess, chain.stages, exits, notes)
        codes = self._codes(package, len(exits))
        labels = [dataset.classes[label] for label in dataset.labels]
        model = measured(package.model(candidate.entry.name, labels, codes))
        judged = [sample.rows[judged_rows(test)] for _, test in sample.folds]
        rows = []
        if outcome := exits[-1].outcome:
            tiers = model.manifest.tiers
            verdicts = judge(outcome.scores, tiers[-1].thresholds)
            given = answers(verdicts, dataset.classes, len(tiers) - 1, TOP)
            pairs = zip(np.concatenate(judged), given, strict=True)
            rows = [Row(dataset.examples[row], answer) for row, answer in pairs]
        has_gist = self.study.gists[len(exits) - 1] > 0
        each = _CLASS_BYTES + _BYTES_A_COLUMN * sum(columns)
        enrolled = sum(len(name.encode()) + each for name in dataset.other_classes)
        return Assembled(model, codes, rows, len(judged[0]) if judged else 0, has_gist, enrolled)

    def _exits(self, columns: Sequence[int]) -> list[FittedExit]:
        study, workshop, exits = self.study, self.candidate.workshop, []
        uplink = self.budget.uplink
        data = study.sample.labels, workshop.dataset.classes, study.sample.folds
        for number, features in enumerate(study.features[: len(columns)]):
            own = _LAST_CODE_LENGTHS if number == len(columns) - 1 else _EARLY_CODE_LENGTHS
            lengths = sorted({*own, *(_FIRST_CODE_LENGTHS if number == 0 else ())})
            plan = HeadPlan(columns[number], study.gists[number], study.dfe(number))
            exits.append(
                fit_exit(number, features, *data, plan, lengths, uplink, workshop.progress)
            )
        return exits

    def _codes(self, package: Package, exits: int) -> Bytes:
        """Of every image of a class. Those outside the sample pass through, and are not kept."""
        candidate, sample = self.candidate, self.study.sample
        sampled = sample.rows[: len(sample.labels)]
        others = np.setdiff1d(np.arange(len(candidate.workshop.dataset.labels)), sampled)
        describer = Describer(candidate.chain.stages[:exits])
        parts = [package.codes([each.final[: len(sampled)] for each in self.study.features])]
        parts += map(
            package.codes, candidate.workshop.describe(describer, candidate.preprocess, others)
        )
        return np.vstack(parts)[np.argsort(np.append(sampled, others))]
