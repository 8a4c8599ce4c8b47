"""Local descriptors: many small vectors for each image, and where each one lies."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from weebill.errors import DataError
from weebill.images import ImageInput, Pixels, Preprocess, parallel_map
from weebill.methods.checks import Array, opencv, require_image_list
from weebill.methods.descriptors.census import CODES, census, grey, histograms
from weebill.methods.graphs import Graph
from weebill.model.sessions import Stage


class Patches(NamedTuple):
    descriptors: Array  # float32, a row each
    positions: Array  # across and down, from 0 to 1


class LocalDescriptor(BaseEstimator):
    """Images are stretched to `size`, which is (across, down)."""

    size: tuple[int, int]

    def describe(self, images: Iterable[ImageInput]) -> Iterator[Patches]:
        require_image_list(self, images)
        preprocess, describe = Preprocess(*self.size), self._describer()
        return parallel_map(lambda image: describe(preprocess.apply(image)), images)

    def _describer(self) -> Callable[[Pixels], Patches]:
        raise NotImplementedError


class _DenseDescriptor(LocalDescriptor):
    """Patches are two `step`s wide, and one apart."""

    def __init__(self, size: tuple[int, int] = (256, 256), step: int = 8) -> None:
        self.size = size
        self.step = step

    def _cells(self) -> tuple[int, int]:
        if not 2 <= self.step <= min(self.size) // 2:
            raise DataError(
                f"a step of {self.step} in {self.size} pixels; give 2 up to half the shorter side"
            )
        return self.size[0] // self.step, self.size[1] // self.step

    def _positions(self) -> Array:
        across, down = (np.arange(1, count) / count for count in self._cells())
        return np.stack(np.meshgrid(across, down), axis=-1).reshape(-1, 2)


class DenseCentrist(_DenseDescriptor):
    """Each patch's 256 counts of census values."""

    def _describer(self) -> Callable[[Pixels], Patches]:
        (across, down), positions = self._cells(), self._positions()
        graph = Graph(*self.size)
        counts = histograms(graph, census(graph, grey(graph)), self.size, (across, down))
        stage = Stage(graph.finish(counts, across * down * CODES))

        def describe(pixels: Pixels) -> Patches:
            cells = stage.run([pixels[None]])[0].reshape(down, across, CODES)
            pairs = cells[:-1] + cells[1:]
            return Patches((pairs[:, :-1] + pairs[:, 1:]).reshape(-1, CODES), positions)

        return describe


class DenseSIFT(_DenseDescriptor):
    """OpenCV's upright SIFT (Lowe, 2004) on a grid: 128 values from 0 to 255."""

    def _describer(self) -> Callable[[Pixels], Patches]:
        cv2, positions = opencv(), self._positions()
        # OpenCV's descriptor is six times as wide as its keypoint.
        keypoints = [cv2.KeyPoint(x, y, self.step / 3, 0) for x, y in positions * self.size]
        return lambda pixels: Patches(
            cv2.SIFT_create().compute(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), keypoints)[1],
            positions,
        )


class ORB(LocalDescriptor):
    """OpenCV's ORB (Rublee et al., 2011) at up to `n_keypoints` corners: 256 values of 0 or 1."""

    def __init__(self, size: tuple[int, int] = (256, 256), n_keypoints: int = 500) -> None:
        self.size = size
        self.n_keypoints = n_keypoints

    def _describer(self) -> Callable[[Pixels], Patches]:
        cv2 = opencv()

        def describe(pixels: Pixels) -> Patches:
            plane = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
            keypoints, packed = cv2.ORB_create(self.n_keypoints).detectAndCompute(plane, None)
            if not keypoints:
                return Patches(np.empty((0, 256), np.float32), np.empty((0, 2)))
            positions = np.array([keypoint.pt for keypoint in keypoints]) / self.size
            return Patches(np.unpackbits(packed, axis=1).astype(np.float32), positions)

        return describe
