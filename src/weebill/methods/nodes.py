"""Collecting an ONNX graph's nodes and constants, under names that can't clash."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Nodes:
    """Each method returns the name of the value that it adds."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[NodeProto] = []
        self.tensors: list[TensorProto] = []

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = f"{self._prefix}c{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def floats(self, source: str) -> str:
        return self.node("Cast", source, to=TensorProto.FLOAT)

    def reshaped(self, source: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", source, self.constant(shape, np.int64))
