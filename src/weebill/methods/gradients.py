"""Histograms of oriented gradients, smoothed into a grid of cells."""

import numpy as np

from weebill.errors import DataError
from weebill.images import Preprocess
from weebill.methods.graphs import LUMA, Graph, GraphDescriptor
from weebill.model.arrays import Floats

# Of the image's mean gradient, added to each cell's own before dividing by it.
_CONTRAST_FLOOR = 0.3
# Red, yellow, green, cyan, blue and magenta, each against grey.
_HUES = np.array([[2, -1, -1], [1, 1, -2], [-1, 2, -1], [-2, 1, 1], [-1, -1, 2], [1, -2, 1]]) / 2
_DARK = 8  # grey levels; below this, colour is noise


class GradientHistograms(GraphDescriptor):
    """Signed gradient directions, contrast-normalised by cell, square-rooted, of unit length.

    `size` and `cells` are (across, down). With `colour`, the strength of six hues and the
    brightness follow, on a grid half as fine.
    """

    def __init__(
        self,
        size: tuple[int, int] = (32, 32),
        cells: tuple[int, int] = (8, 8),
        directions: int = 8,
        colour: bool = False,
    ) -> None:
        self.size = size
        self.cells = cells
        self.directions = directions
        self.colour = colour

    def preprocess(self) -> Preprocess:
        return Preprocess(*self.size)

    def graph(self) -> bytes:
        if self.directions < 3 or min(self.cells) < 1:
            raise DataError(
                f"got {self.directions} directions in {self.cells} cells: give at least 3 "
                "directions, and a cell each way"
            )
        graph = Graph(*self.size)
        planes = graph.planes()
        features = self._gradients(graph, graph.mix(planes, LUMA))
        count = self.directions * self.cells[0] * self.cells[1]
        if self.colour:
            coarse = (self.cells[0] + 1) // 2, (self.cells[1] + 1) // 2
            features = graph.node("Concat", features, _colours(graph, planes, coarse), axis=1)
            count += (len(_HUES) + 1) * coarse[0] * coarse[1]
        return graph.finish(features, count)

    def _gradients(self, graph: Graph, grey: str) -> str:
        node = graph.node
        across = node("MatMul", grey, graph.constant(_differences(graph.width)))
        down = node("MatMul", graph.constant(_differences(graph.height).T), grey)
        length = node("Sqrt", node("Add", node("Mul", across, across), node("Mul", down, down)))
        # A gradient votes by how far its cosine with a direction exceeds that of the next one.
        step = 2 * np.pi / self.directions
        votes = [
            (np.cos(k * step), np.sin(k * step), -np.cos(step)) for k in range(self.directions)
        ]
        parts = node("Concat", across, down, length, axis=1)
        cells = _pooled(graph, node("Relu", graph.mix(parts, votes)), self.cells)
        contrast = node("ReduceMean", cells, axes=[1])
        overall = node("ReduceMean", contrast, axes=[2, 3])
        floor = node(
            "Add", node("Mul", overall, graph.constant(_CONTRAST_FLOOR)), graph.constant(1e-3)
        )
        roots = node("Sqrt", node("Div", cells, node("Add", contrast, floor)))
        return node("LpNormalization", node("Flatten", roots))


def _colours(graph: Graph, planes: str, cells: tuple[int, int]) -> str:
    node = graph.node
    strengths = _pooled(graph, node("Relu", graph.mix(planes, [*_HUES, LUMA])), cells)
    exposure = node("Add", node("ReduceMean", planes, axes=[1, 2, 3]), graph.constant(_DARK))
    roots = node("Flatten", node("Sqrt", node("Div", strengths, exposure)))
    return node("Mul", roots, graph.constant((2 * cells[0] * cells[1]) ** -0.5))


def _differences(pixels: int) -> Floats:
    """Right-multiplying by this takes central differences, with the edge pixel repeated."""
    identity, positions = np.eye(pixels, dtype=np.float32), np.arange(pixels)
    return (
        identity[:, np.minimum(positions + 1, pixels - 1)]
        - identity[:, np.maximum(positions - 1, 0)]
    )


def _pooled(graph: Graph, planes: str, cells: tuple[int, int]) -> str:
    across = graph.node("MatMul", planes, graph.constant(_windows(graph.width, cells[0])))
    return graph.node("MatMul", graph.constant(_windows(graph.height, cells[1]).T), across)


def _windows(pixels: int, cells: int) -> Floats:
    """Pixels x cells: Gaussians half a cell wide, each summing to 1."""
    offsets = (np.arange(pixels)[:, None] + 0.5) * cells / pixels - (np.arange(cells) + 0.5)
    weights = np.exp(-2 * offsets**2) * (np.abs(offsets) < max(2, cells / pixels))
    return np.asarray(weights / weights.sum(axis=0), np.float32)
