"""Which images judge a model, and set its thresholds."""

from typing import NamedTuple

import numpy as np

from weebill.images import folds
from weebill.methods.dfe_tuning import Folds, fold_pairs
from weebill.model.arrays import Flags, Positions

_ENOUGH = 3000  # held-out images; more folds than give this many only cost time
_FEWEST_VALIDATION = 50
_LARGE = 10_000
_FEWEST_SAMPLED = 5  # of each class, on the training side of every fold


class Sample(NamedTuple):
    rows: Positions  # in the dataset: images of classes, and then those of no class
    labels: Positions  # of the former
    folds: Folds  # as positions in `labels`
    description: str


class HeldOut:
    """One split for all candidates, so that their accuracies can be compared."""

    def __init__(self, labels: Positions, groups: Positions, validation: Flags, total: int) -> None:
        """`total` counts the images of no class too."""
        self._labels, self._total = labels, total
        validation = validation & np.isin(labels, labels[~validation])
        self._count = 10 if len(labels) > _LARGE else 5
        self._is_given = validation.sum() >= _FEWEST_VALIDATION
        if self._is_given:
            self._folds = [(np.flatnonzero(~validation), np.flatnonzero(validation))]
        else:
            pairs = fold_pairs(folds(labels, groups, self._count))
            pairs.sort(key=lambda pair: -len(np.unique(labels[pair[1]])))
            sizes = np.cumsum([len(test) for _, test in pairs])
            self._folds = pairs[: 1 + int(np.searchsorted(sizes, _ENOUGH))]

    def sample(self, most: int, once: bool) -> Sample:
        """All images, or an even choice of about `most`.

        `once` keeps only the first fold: stages that train can't be trained again for each.
        """
        pairs = self._folds[:1] if once else self._folds
        known = np.arange(len(self._labels))
        parts = [_thinned(known, most), self._some_of_each(known)]
        parts += [_thinned(test, most // 2) for _, test in pairs[:1]]
        parts += [self._some_of_each(train) for train, _ in pairs]
        rows = np.unique(np.concatenate(parts))
        sides = (np.isin(rows, test) for _, test in pairs)
        pairs = [(np.flatnonzero(~side), np.flatnonzero(side)) for side in sides if side.any()]
        strangers = _thinned(np.arange(len(known), self._total), most)
        return Sample(np.append(rows, strangers), self._labels[rows], pairs, self._describe(pairs))

    def _some_of_each(self, rows: Positions) -> Positions:
        rows = rows[np.argsort(self._labels[rows], kind="stable")]
        labels = self._labels[rows]
        return rows[np.arange(len(rows)) - np.searchsorted(labels, labels) < _FEWEST_SAMPLED]

    def _describe(self, pairs: Folds) -> str:
        images = f"{sum(len(test) for _, test in pairs):,} images"
        if self._is_given:
            return f"the {images} of the validation split"
        if not pairs:
            return "nothing, as no class has two independent images"
        return (
            f"{images} in {len(pairs)} of {self._count} folds, with bursts and copies kept together"
        )


def _thinned(rows: Positions, most: int) -> Positions:
    return rows[np.linspace(0, len(rows), min(most, len(rows)), endpoint=False, dtype=np.intp)]
