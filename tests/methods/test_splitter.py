import numpy as np
import pytest
from PIL import Image

import weebill
from weebill.errors import DataError
from weebill.methods import GroupedFolds, related_groups


def test_groups_stay_together_and_every_class_always_trains():
    y = np.array(["a"] * 12 + ["b"] * 6 + ["rare"])
    groups = [f"burst {row // 2}" for row in range(12)] + [None] * 7
    splits = list(GroupedFolds(3).split(y, y, groups))
    assert [test.tolist() for _, test in splits] == [
        [0, 1, 2, 3, 12, 13],
        [4, 5, 6, 7, 14, 15],
        [8, 9, 10, 11, 16, 17],
    ]
    assert all(sorted([*train, *test]) == list(range(19)) for train, test in splits)


def test_empty_folds_are_left_out():
    y, groups = np.arange(8) % 2, np.arange(8) % 4
    tests = [test.tolist() for _, test in GroupedFolds().split(y, y, groups)]
    assert tests == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert GroupedFolds().get_n_splits(y, y, groups) == 2
    with pytest.raises(DataError, match="each class is one group"):
        list(GroupedFolds().split(y, y, y))


def test_copies_are_related(textures, tmp_path):
    (tmp_path / "noise").mkdir()
    for name, number in zip("abcdef", (0, 1, 2, 3, 4, 1), strict=True):
        Image.fromarray(textures[0][number]).save(tmp_path / "noise" / f"{name}.png")
    assert related_groups(weebill.load_images(tmp_path)).tolist() == [0, 1, 2, 3, 4, 1]
