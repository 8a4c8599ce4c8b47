"""Spatial PACT (Wu and Rehg, 2008): principal components of census histograms, over a pyramid.

Departure: a histogram is square-rooted before the projection, rather than centred and scaled.
"""

from collections.abc import Sequence
from itertools import product
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from onnx import TensorProto
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from weebill.errors import DataError
from weebill.images import ImageInput, Preprocess
from weebill.methods.checks import COUNT, Array, Constraints, require_image_list
from weebill.methods.descriptors.census import (
    CODES,
    census,
    grey,
    histograms,
    shares,
    squared_sobel,
)
from weebill.methods.graphs import LUMA, Graph, GraphDescriptor
from weebill.model.sessions import Stage

_FITTED_IMAGES = 300
_TINTS = [(1, -1, 0), (0.5, 0.5, -1)]


class SpatialPACT(GraphDescriptor):
    """`n_components` values for each block's histogram, then its pixels' means and deviations.

    Level l has 2^l x 2^l blocks, and more that are shifted by half a block: 31 up to level 2.
    As in the paper, each coarser level sees the image at half the size. With `scales`, every level
    sees that many sizes. `sobel` adds the Sobel image's histograms, and `colour` two opponent
    colours' means and deviations.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "levels": [Interval(Integral, 0, 4, closed="both")],
        "n_components": [Interval(Integral, 1, CODES - 2, closed="both")],
        "scales": [COUNT, None],
    }

    def __init__(
        self,
        size: tuple[int, int] = (256, 256),
        levels: int = 2,
        n_components: int = 40,
        *,
        scales: int | None = None,
        sobel: bool = False,
        colour: bool = False,
    ) -> None:
        self.size = size
        self.levels = levels
        self.n_components = n_components
        self.scales = scales
        self.sobel = sobel
        self.colour = colour

    def preprocess(self) -> Preprocess:
        return Preprocess(*self.size)

    def fit(self, X: Sequence[ImageInput], y: object = None) -> "SpatialPACT":  # type: ignore[override]
        self._validate_params()
        require_image_list(self, X)
        if not len(X):
            raise DataError("SpatialPACT received no images, and learns from at least one")
        graph, preprocess = Graph(*self.size), self.preprocess()
        roots, count = self._roots(graph)
        stage = Stage(graph.finish(roots, count * CODES))
        chosen = np.unique(np.linspace(0, len(X) - 1, _FITTED_IMAGES).astype(int))
        rows = [stage.run([preprocess.apply(X[position])[None]])[0] for position in chosen]
        covariance = np.cov(np.reshape(rows, (-1, CODES))[:, 1:-1], rowvar=False, bias=True)
        vectors = np.linalg.eigh(covariance)[1][:, ::-1][:, : self.n_components]
        self.components_ = np.pad(vectors.T, ((0, 0), (1, 1))).astype(np.float16)
        self.mean_ = np.reshape(rows, (-1, CODES)).mean(axis=0)
        return self

    def graph(self) -> bytes:
        check_is_fitted(self, "components_")
        graph = Graph(*self.size)
        node, constant = graph.node, graph.constant
        roots, count = self._roots(graph)
        components = node("Cast", constant(self.components_.T, np.float16), to=TensorProto.FLOAT)
        offsets = constant(self.components_ @ self.mean_)
        projected = node("Flatten", node("Sub", node("MatMul", roots, components), offsets))
        statistics, more = self._statistics(graph)
        features = node("Concat", projected, statistics, axis=1)
        return graph.finish(features, count * len(self.components_) + more)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags

    def _roots(self, graph: Graph) -> tuple[str, int]:
        """N x histograms x 256, and how many histograms that is."""
        node, constant = graph.node, graph.constant
        plane, (width, height) = grey(graph), self.size
        counts, total = [], 0
        for scale in range(self.scales or self.levels + 1):
            if scale:
                halved = node("AveragePool", plane, kernel_shape=[2, 2], strides=[2, 2])
                plane, width, height = node("Round", halved), width // 2, height // 2
            levels = range(self.levels + 1) if self.scales else [self.levels - scale]
            side, blocks = 2 ** (max(levels) + 1), _blocks(levels)
            for image in [plane, _edges(graph, plane)] if self.sobel else [plane]:
                cells = histograms(graph, census(graph, image), (width, height), (side, side))
                counts.append(node("MatMul", constant(blocks), cells))
                total += len(blocks)
        # Bins 0 and 255 count specks and flat areas, and are dropped.
        kept = node("Mul", node("Concat", *counts, axis=1), constant(np.pad(np.ones(CODES - 2), 1)))
        return node("Sqrt", shares(graph, kept)), total

    def _statistics(self, graph: Graph) -> tuple[str, int]:
        """Each block's mean and then deviation, of planes scaled by 1 / 255; and their count."""
        node, constant = graph.node, graph.constant
        weights = [LUMA, *_TINTS] if self.colour else [LUMA]
        side, blocks = 2 ** (self.levels + 1), _blocks(range(self.levels + 1))
        down, across = (
            constant(_averages(graph.height, side)),
            constant(_averages(graph.width, side).T),
        )
        pooling = constant((blocks / blocks.sum(axis=1, keepdims=True)).T)

        def means(planes: str) -> str:
            cells = node("MatMul", node("MatMul", down, planes), across)
            return node("MatMul", graph.reshape(cells, len(weights), side**2), pooling)

        planes = graph.mix(graph.planes(), weights)
        mean = means(planes)
        variance = node("Sub", means(node("Mul", planes, planes)), node("Mul", mean, mean))
        both = node("Concat", mean, node("Sqrt", node("Relu", variance)), axis=1)
        return node("Flatten", node("Div", both, constant(255))), 2 * len(weights) * len(blocks)


def _edges(graph: Graph, plane: str) -> str:
    """Rounded, so that faint differences count as flat."""
    length = graph.node("Sqrt", squared_sobel(graph, plane))
    return graph.node("Floor", graph.node("Mul", length, graph.constant(0.5)))


def _averages(pixels: int, cells: int) -> Array:
    """Cells x pixels."""
    members = np.arange(pixels) * cells // pixels == np.arange(cells)[:, None]
    return np.asarray(members / members.sum(axis=1, keepdims=True))


def _blocks(levels: Sequence[int]) -> Array:
    """Blocks x cells, where a cell is half as wide as the finest level's block."""
    side, blocks = 2 ** (max(levels) + 1), []
    for level in levels:
        span = side >> level
        aligned, shifted = range(0, side, span), range(span // 2, side - span, span)
        for top, left in [*product(aligned, repeat=2), *product(shifted, repeat=2)]:
            block = np.zeros((side, side))
            block[top : top + span, left : left + span] = 1
            blocks.append(block.ravel())
    return np.array(blocks)
