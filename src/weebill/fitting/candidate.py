"""A plan's chain with the features that it gives the data, and a first look at their worth."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from weebill.fitting.dataset import Dataset
from weebill.fitting.exits import ExitFeatures
from weebill.fitting.features import Describer, blank_features, chunk_size, gathered, in_chunks
from weebill.fitting.held_out import Sample
from weebill.fitting.job import Chain, Plan, Recipe
from weebill.fitting.workers import Workers
from weebill.images import Preprocess
from weebill.methods.dfe import DFE
from weebill.methods.dfe_tuning import choose_shrinkage
from weebill.model.arrays import Bytes, Floats, Positions
from weebill.progress import Progress

R = TypeVar("R")
# Images. Projections gain nothing from more than the latter, and memory stays bounded.
GLANCED, STUDIED = 6000, 50_000


@dataclass(frozen=True, eq=False)
class Entry:
    """A plan in the search."""

    name: str  # of its recipe
    recipe: Recipe
    plan: Plan

    def __str__(self) -> str:
        size = f"{self.plan.preprocess.width} x {self.plan.preprocess.height}"
        return f"{self.name} ({', '.join(filter(None, [self.plan.network, size]))})"


@dataclass(frozen=True)
class Workshop:
    """What all candidates share."""

    dataset: Dataset
    workers: Workers
    progress: Progress

    def describe(
        self,
        function: Callable[[Bytes], R],
        preprocess: Preprocess,
        rows: Positions,
        size: int | None = None,
    ) -> Iterator[R]:
        """`function` of the images in `rows`, chunk by chunk."""
        images = self.progress.track(self.dataset.images(preprocess, rows), "Describing", len(rows))
        return self.workers.map(function, in_chunks(images, size or chunk_size(preprocess)))


class Candidate:
    def __init__(self, entry: Entry, chain: Chain, workshop: Workshop) -> None:
        self.entry, self.chain, self.workshop = entry, chain, workshop
        self.preprocess = entry.plan.preprocess
        self._study: Study | None = None

    def study(self, most: int) -> "Study":
        """Of about that many images. The last one is kept."""
        sample = self.workshop.dataset.held_out.sample(most, once=self.entry.recipe.trains)
        if self._study is None or len(self._study.sample.rows) != len(sample.rows):
            self._study = Study(self.chain, self.preprocess, sample, self.workshop)
        return self._study

    def release(self) -> None:
        """Free the features; they are extracted again if they are needed after all."""
        self._study = None

    @cached_property
    def promise(self) -> float:
        """A quick estimate of the best held-out accuracy that it could reach."""
        return self.study(GLANCED).first_look(len(self.chain.stages) - 1)[1]

    @cached_property
    def noise(self) -> float:
        """The standard error of that."""
        folds = self.workshop.dataset.held_out.sample(GLANCED, self.entry.recipe.trains).folds
        return standard_error(self.promise, sum(len(test) for _, test in folds))


def standard_error(share: float, count: int) -> float:
    return math.sqrt(share * (1 - share) / (count or 1))


class Study:
    """A chain's features of one sample."""

    def __init__(
        self, chain: Chain, preprocess: Preprocess, sample: Sample, workshop: Workshop
    ) -> None:
        self.sample, self.gists = sample, [*[0] * (len(chain.stages) - 1), chain.gist]
        self._chain, self._preprocess, self._workshop = chain, preprocess, workshop
        self._trial = self._extract(chain.trial_stages or chain.stages)
        self._looks: dict[int, tuple[float, float]] = {}
        self._dfes: dict[int, DFE] = {}

    def _extract(self, stages: Sequence[bytes]) -> list[Floats]:
        rows = self.sample.rows
        chunks = self._workshop.describe(Describer(stages), self._preprocess, rows)
        return gathered(chunks, len(rows))

    @cached_property
    def features(self) -> list[ExitFeatures]:
        chain = self._chain
        final = self._extract(chain.stages) if chain.trial_stages else self._trial
        blanks = blank_features(Describer(chain.stages), self._preprocess)
        return [ExitFeatures(*parts) for parts in zip(final, self._trial, blanks, strict=True)]

    def telling(self, number: int) -> Floats:
        """An exit's features of the images of classes, less the gist."""
        features = self._trial[number][: len(self.sample.labels)]
        return features[:, : features.shape[1] - self.gists[number]]

    def first_look(self, number: int) -> tuple[float, float]:
        """An exit's best shrinkage, and the accuracy with it."""
        if number not in self._looks:
            _, labels, folds, _ = self.sample
            self._looks[number] = choose_shrinkage(self.telling(number), labels, folds)
        return self._looks[number]

    def dfe(self, number: int) -> DFE | None:
        """With every setting fixed."""
        if self._chain.ordered:
            return None
        if self._chain.whiten:
            # After whitening the weights matter little, and each trial of them costs a full solve.
            return DFE(alpha=0.5, beta=0.5, gamma=0.5, shrinkage=self.first_look(number)[0])
        if number not in self._dfes:
            self._dfes[number] = DFE(whiten=False).fit(self.telling(number), self.sample.labels)
        tuned = self._dfes[number]
        return DFE(alpha=tuned.alpha_, beta=tuned.beta_, gamma=tuned.gamma_, whiten=False)
