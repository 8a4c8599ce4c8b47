"""A tier in memory. It never changes, so a request that holds one can't meet two."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weebill.errors import DataError, ModelFileError
from weebill.model.arrays import Bytes, Flags, Floats
from weebill.model.file import Model, reading
from weebill.model.manifest import Manifest, columns_member, stage_member
from weebill.model.matching import Answer, Rules, Verdicts, answer, answers
from weebill.model.projection import Projection
from weebill.model.sessions import CPU, Provider, Stage, batch_size, provider_names

Outcome = tuple[Answer, Floats]  # with the embedding that the answer came from
_Arrays = list[NDArray[Any]]
# What gives an exit's features and the next inputs; its projection, if it may answer; its tier.
_Step = tuple[Callable[[_Arrays], _Arrays], Callable[[Floats], Floats] | None, int]


@dataclass(frozen=True, eq=False)
class LoadedTier:
    manifest: Manifest
    number: int
    stages: tuple[Stage, ...]
    projections: tuple[Projection, ...]
    exit_tiers: tuple[int, ...]  # the tier that answers at each exit

    @property
    def batch_size(self) -> int:
        return batch_size(self.manifest.preprocess.width, self.manifest.preprocess.height)

    def embeddings(self, pixels: Bytes) -> Iterator[Floats]:
        """Exit by exit; a stage runs only when its exit is asked for."""
        inputs: list[NDArray[Any]] = [pixels]
        for stage, projection in zip(self.stages, self.projections, strict=True):
            features, *inputs = _run(stage.run, inputs)
            yield projection(features)

    def embedding(self, pixels: Bytes) -> Floats:
        """At this tier's own exit."""
        inputs: list[NDArray[Any]] = [pixels]
        for stage in self.stages:
            features, *inputs = _run(stage.run, inputs)
        return self.projections[-1](features)

    def answers(
        self, pixels: Bytes, rules: Rules, early_exit: bool, top: int, excluded: Flags | None = None
    ) -> list[Answer]:
        return [answer for answer, _ in self.outcomes(pixels, rules, early_exit, top, excluded)]

    def answers_from(self, embeddings: Iterable[Floats], rules: Rules, top: int) -> list[Answer]:
        """`answers` with early exit on, where `embeddings` has run every stage already."""
        done = ((list, p if p is None else np.asarray, tier) for _, p, tier in self._steps[True])
        return [answer for answer, _ in self._settled(done, list(embeddings), rules, top, None)]

    def outcomes(
        self, pixels: Bytes, rules: Rules, early_exit: bool, top: int, excluded: Flags | None = None
    ) -> list[Outcome]:
        if len(pixels) == 1:
            return [self.outcome(pixels, rules, early_exit, top, excluded)]
        steps = self._steps[early_exit]
        checked = ((partial(_run, run), projection, tier) for run, projection, tier in steps)
        return self._settled(checked, [pixels], rules, top, excluded)

    def outcome(
        self, pixels: Bytes, rules: Rules, early_exit: bool, top: int, excluded: Flags | None
    ) -> Outcome:
        """A batch of one needs no bookkeeping, which would cost as much as its matching."""
        steps = self._steps[early_exit]
        tier, embedding, verdict, _ = _until_sure(steps, [pixels], 0, rules, excluded)
        return answer(verdict, rules.classes.names, tier, top), embedding

    def _settled(
        self,
        steps: Iterator[_Step],
        inputs: _Arrays,
        rules: Rules,
        top: int,
        excluded: Flags | None,
    ) -> list[Outcome]:
        """Images that an exit is sure of leave the batch there, and the others go on."""
        tier, embeddings, verdicts, inputs = _until_sure(
            steps, inputs, slice(None), rules, excluded
        )
        given = answers(verdicts, rules.classes.names, tier, top)
        outcomes = list(zip(given, embeddings, strict=True))
        if tier != self.number and (unsure := np.flatnonzero(~verdicts.sure).tolist()):
            later = self._settled(steps, [value[unsure] for value in inputs], rules, top, excluded)
            for row, outcome in zip(unsure, later, strict=True):
                outcomes[row] = outcome
        return outcomes

    @cached_property
    def _steps(self) -> dict[bool, list[_Step]]:
        """With early exit off and on."""
        exits = list(zip(self.stages, self.projections, self.exit_tiers, strict=True))
        return {
            early_exit: [
                (stage.run, projection if self._may_answer(tier, early_exit) else None, tier)
                for stage, projection, tier in exits
            ]
            for early_exit in (False, True)
        }

    def _may_answer(self, tier: int, early_exit: bool) -> bool:
        return tier == self.number or (
            early_exit and self.manifest.tiers[tier].thresholds.sure_confidence <= 1
        )


def _until_sure(
    steps: Iterable[_Step], inputs: _Arrays, rows: int | slice, rules: Rules, excluded: Flags | None
) -> tuple[int, Floats, Verdicts, _Arrays]:
    """Runs up to the first exit that is sure of one of `rows`, or else to the last."""
    for run, projection, tier in steps:
        features, *inputs = run(inputs)
        if projection is not None:
            embeddings = projection(features[rows])
            verdicts = rules.judge_tier(tier, embeddings, excluded)
            if verdicts.sure if rows == 0 else verdicts.sure.any():
                break
    return tier, embeddings, verdicts, inputs


def _run(run: Callable[[_Arrays], _Arrays], inputs: _Arrays) -> _Arrays:
    """A graph that loses or adds rows would give one image another's answer."""
    outputs, rows = run(inputs), inputs[0].shape[:1]
    is_matrix = outputs[0].ndim == 2 and outputs[0].dtype == np.float32
    if not is_matrix or any(output.shape[:1] != rows for output in outputs):
        raise ModelFileError("a stage gives no row of float32 features for each image: fit again")
    return outputs


def load_tier(
    model: Model,
    number: int,
    loaded: LoadedTier | None = None,
    threads: int = 1,
    providers: Sequence[Provider] = CPU,
) -> LoadedTier:
    """Reads only what `loaded`, another tier of the same model, lacks."""
    manifest = model.manifest
    check_tier(model, number)
    tier = manifest.tiers[number]
    stages = list(loaded.stages[: tier.exit + 1]) if loaded else []
    projections = list(loaded.projections[: tier.exit + 1]) if loaded else []
    # Loading a stage takes three times its size for a moment, so the last and largest goes first.
    kept = len(stages)
    for exit_number in reversed(range(kept, tier.exit + 1)):
        graph = model.member(stage_member(exit_number))
        with reading(model.name):
            stages.insert(kept, Stage(graph, threads, providers))
    for step in range(loaded.number + 1 if loaded else 0, number + 1):
        exit_number, block = manifest.tiers[step].exit, new_columns(model, step)
        if exit_number < len(projections):
            projections[exit_number] = Projection.join([projections[exit_number], block])
        else:
            projections.append(block)
    if len(projections[-1]) > tier.columns:
        projections[-1] = projections[-1].first(tier.columns)
    exit_tiers = {entry.exit: step for step, entry in enumerate(manifest.tiers[: number + 1])}
    result = LoadedTier(
        manifest, number, tuple(stages), tuple(projections), (*exit_tiers.values(),)
    )
    if len(stages) > kept:
        # The first call is slow (minutes, with TensorRT), and shows stages that don't fit together.
        # An accelerator prepares again for a batch outside those it has seen, so it sees both ends.
        width, height = manifest.preprocess.width, manifest.preprocess.height
        most = 1 if provider_names(providers) == [*CPU] else result.batch_size
        with reading(model.name):
            for count in {1, most}:
                list(result.embeddings(np.zeros((count, height, width, 3), np.uint8)))
    return result


def new_columns(model: Model, number: int) -> Projection:
    """What a tier adds to its exit's projection."""
    manifest, content = model.manifest, model.member(columns_member(number))
    features = manifest.exits[manifest.tiers[number].exit].features
    with reading(model.name):
        return Projection.from_bytes(content, manifest.new_columns(number), features)


def check_tier(model: Model, number: int) -> None:
    if not 0 <= number < (count := len(model.manifest.tiers)):
        raise DataError(f"{model.name} has tiers 0 to {count - 1}, and no {number}")
