"""Finding photos of one sitting when their names don't tell.

Photos taken in one place share its light and its background. On both sides of a split they make
accuracy look far better than it will be anywhere else.
"""

import numpy as np
from numpy.typing import NDArray

from weebill.images.duplicates import Indices
from weebill.images.picture import Pixels
from weebill.images.preprocess import Preprocess

THUMBNAIL = Preprocess(32, 32)
# The search compares all pairs. Larger collections hold too many sittings for one to matter much.
MOST_IMAGES = 20_000
_LEVELS = 8
_STRANGERS = 3
_LINKS = 8
_BLOCK_ROWS = 512


def palette(thumbnail: Pixels) -> NDArray[np.float32]:
    """The square root of a colour histogram, which has unit length."""
    levels = thumbnail.reshape(-1, 3) // (256 // _LEVELS)
    counts = np.bincount(levels @ _LEVELS ** np.arange(3), minlength=_LEVELS**3)
    return np.sqrt(counts / len(levels), dtype=np.float32)


def join_scenes(palettes: NDArray[np.float32], classes: Indices, groups: Indices) -> Indices:
    """Groups, joined where two photos of a class are more alike than either is to other classes.

    Independent photos seldom are, so they stay apart. No scene takes more than half of a class.
    """
    if 2 * len(np.unique(groups)) <= len(groups):
        return groups  # most images have a group, so the sittings are known
    bars = np.empty(len(classes), np.float32)
    links = np.empty((len(classes), min(_LINKS, len(classes) - 1)), np.intp)
    strengths = np.empty(links.shape, np.float32)
    for start in range(0, len(classes), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        likeness = palettes[rows] @ palettes.T
        same = classes[rows, None] == classes
        rank = min(_STRANGERS, len(classes))
        bars[rows] = np.partition(np.where(same, -1, likeness), -rank, axis=1)[:, -rank]
        likeness[~same | (groups[rows, None] == groups)] = -1
        links[rows] = np.argpartition(-likeness, links.shape[1], axis=1)[:, : links.shape[1]]
        strengths[rows] = np.take_along_axis(likeness, links[rows], axis=1)

    bars[bars < 0] = np.inf  # too few images of other classes to judge by
    firsts, ranks = np.nonzero(strengths > np.maximum(bars[:, None], bars[links]))
    strongest = np.argsort(-strengths[firsts, ranks], kind="stable")
    scenes, sizes = np.arange(groups.max() + 1), np.bincount(groups)
    class_sizes = np.bincount(classes)
    for first, second in zip(firsts[strongest], links[firsts, ranks][strongest], strict=True):
        low, high = sorted((scenes[groups[first]], scenes[groups[second]]))
        if low != high and 2 * (sizes[low] + sizes[high]) <= class_sizes[classes[first]]:
            scenes[scenes == high] = low  # cheap beside comparing all pairs
            sizes[low] += sizes[high]
    return np.unique(scenes[groups], return_inverse=True)[1]
