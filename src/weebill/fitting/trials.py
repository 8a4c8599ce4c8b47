"""An exit fitted without some images and tried on them, under the rule that will judge users'."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from weebill.fitting.calibration import Outcome
from weebill.fitting.heads import HeadPlan, fit_head
from weebill.model.arrays import Flags, Floats, Positions, unit
from weebill.model.classes import Classes
from weebill.model.manifest import Exit
from weebill.model.matching import Matcher, Neighbours, Scores
from weebill.model.search import Examples

Number = TypeVar("Number", bound=np.generic)
_MOST_QUERIES = 5000


def judged_rows(rows: NDArray[Number]) -> NDArray[Number]:
    """An even sample, where there are more than a threshold needs."""
    return rows[:: 1 + len(rows) // _MOST_QUERIES]


class Trial:
    """One fold. The held-out images are followed by `strangers`, examples of no class."""

    def __init__(
        self,
        features: Floats,
        labels: Positions,
        fold: tuple[Positions, Positions],
        plan: HeadPlan,
        names: Sequence[str],
        strangers: Floats,
    ) -> None:
        train, test = fold[0], judged_rows(fold[1])
        self.truths = labels[test]
        self.head = fit_head(features[train], labels[train], plan)
        self._queries = self.head.projection(np.vstack([features[test], judged_rows(strangers)]))
        quantizer = self.head.quantizer
        codes = quantizer.encode(self.head.projection(features[train]), quantizer.longest)
        stored = quantizer.decode(codes)
        train_names = [names[label] for label in labels[train]]
        self._classes = Classes.empty([plan.columns]).updated(train_names, [stored])
        self._examples = Examples(stored, labels[train])
        self._exit = Exit(features.shape[1], quantizer, (), 0, (), ())
        self._neighbours: dict[int, Neighbours] = {}

    @property
    def is_known(self) -> Flags:
        return np.arange(len(self._queries)) < len(self.truths)

    def on_device(self, columns: int) -> Scores:
        return Matcher(self._classes, 0, self._exit, columns).scores(self._queries[:, :columns])

    def from_code(self, length: int, example_weight: float) -> Scores:
        quantizer = self.head.quantizer
        decoded = quantizer.decode(quantizer.encode(self._queries, min(length, quantizer.longest)))
        if example_weight and length not in self._neighbours:
            self._neighbours[length] = self._examples.neighbours(decoded)
        exit_ = replace(self._exit, example_weight=example_weight)
        matcher = Matcher(self._classes, 0, exit_, decoded.shape[1])
        return matcher.scores(decoded, self._neighbours[length] if example_weight else None)

    def dismiss(self, blanks: Floats, bars: Floats) -> None:
        """Drop the strangers that blanks catch: thresholds need not turn those away too."""
        caught = np.nonzero(self._likeness(blanks, self._queries.shape[1]) > bars)[0]
        self._queries = np.delete(self._queries, caught[caught >= len(self.truths)], axis=0)
        self._neighbours.clear()

    def blank_likeness(self, blanks: Floats, columns: int) -> Floats:
        """Held-out images x blanks: their similarity where it outdoes every class, else 0."""
        return self._likeness(blanks, columns)[: len(self.truths)]

    def _likeness(self, blanks: Floats, columns: int) -> Floats:
        directions = unit(self.head.projection(blanks)[:, 1:columns])
        likeness: Floats = unit(self._queries[:, 1:columns]) @ directions.T
        likeness *= likeness > self.on_device(columns).best_similarity[:, None]
        return likeness


def outcome(trials: Sequence[Trial], score: Callable[[Trial], Scores]) -> Outcome | None:
    if not trials:
        return None
    scores = Scores._make(map(np.concatenate, zip(*map(score, trials), strict=True)))
    is_known = np.concatenate([trial.is_known for trial in trials])
    held_out, strangers = (Scores._make(f[rows] for f in scores) for rows in (is_known, ~is_known))
    truths = np.concatenate([trial.truths for trial in trials])
    return Outcome(held_out, truths, strangers if len(strangers.best) else None)
