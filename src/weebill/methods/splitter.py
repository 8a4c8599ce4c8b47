"""The split that `weebill.fit` holds data out with, as a scikit-learn splitter."""

from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length

from weebill.errors import DataError, ImageError
from weebill.images import Collection, folds, group_numbers, scan, scenes
from weebill.methods.checks import Array


def related_groups(images: Collection) -> Array:
    """A number per image, shared by given groups, copies, bursts and photos of one sitting."""
    signatures = []
    palettes: list[Array] = []
    for scanned in scan(images, [scenes.THUMBNAIL] * (len(images) <= scenes.MOST_IMAGES)):
        if isinstance(scanned, ImageError):
            raise scanned
        signatures.append(scanned.signature)
        palettes += map(scenes.palette, scanned.pixels)
    labels = np.unique(images.labels, return_inverse=True)[1]
    groups = group_numbers(labels, images.groups, [e.name for e in images], signatures)
    return scenes.join_scenes(np.array(palettes), labels, groups) if palettes else groups


class GroupedFolds(BaseCrossValidator):
    """Cuts each class into contiguous runs, and never inside a group.

    Neighbouring photos are often near-copies, so nothing is shuffled. A class that is one group
    always trains, and folds that large groups leave empty are left out. `groups` may hold any
    values; without it, each sample is its own group.
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(self, n_splits: int = 5) -> None:
        self.n_splits = n_splits

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits if y is None else len(self._iter_test_masks(X, y, groups))

    def _iter_test_masks(self, X: Any = None, y: Any = None, groups: Any = None) -> list[Array]:
        if y is None:
            raise DataError("GroupedFolds received no labels, and splits by class: pass y")
        check_consistent_length(y, groups)
        names = [None] * len(y) if groups is None else np.asarray(groups, object).tolist()
        own: list[Any] = [(row,) if name is None else name for row, name in enumerate(names)]
        numbers = folds(np.asarray(y), own, self.n_splits)
        if not len(filled := np.unique(numbers[numbers >= 0])):
            raise DataError(
                "each class is one group, so nothing can be held out: add samples of other groups"
            )
        return [numbers == fold for fold in filled]
