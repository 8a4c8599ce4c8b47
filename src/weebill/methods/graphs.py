"""Descriptors that are written once, as an ONNX graph, which their estimator then runs."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper
from sklearn.base import BaseEstimator, TransformerMixin

from weebill.errors import DataError
from weebill.images import ImageInput, Preprocess, parallel_map
from weebill.methods.blocks import runs
from weebill.methods.checks import require_image_list
from weebill.methods.nodes import Nodes
from weebill.model.arrays import Floats
from weebill.model.sessions import IR_VERSION, OPSET, Stage, batch_size

Descriptor = TypeVar("Descriptor", bound="GraphDescriptor")
LUMA = (0.299, 0.587, 0.114)


class Graph(Nodes):
    """Builds one stage: uint8 N x H x W x RGB in, N x D features out."""

    def __init__(self, width: int, height: int) -> None:
        super().__init__()
        self.width, self.height = width, height
        self.pixels = "pixels"

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = np.float32) -> str:
        return super().constant(values, dtype)

    def reshape(self, value: str, *shape: int) -> str:
        """Each image's part of `value`."""
        return self.reshaped(value, (-1, *shape))

    def planes(self) -> str:
        """The pixels as float32 N x RGB x H x W, from 0 to 255."""
        return self.floats(self.node("Transpose", self.pixels, perm=[0, 3, 1, 2]))

    def mix(self, planes: str, weights: ArrayLike) -> str:
        """New planes, each a weighted sum of `planes`; `weights` has a row for each."""
        matrix = np.atleast_2d(weights)
        mixed = self.node(
            "MatMul",
            self.constant(matrix),
            self.reshape(planes, matrix.shape[1], self.height * self.width),
        )
        return self.reshape(mixed, len(matrix), self.height, self.width)

    def finish(self, features: str, count: int) -> bytes:
        nodes = [*self.nodes, helper.make_node("Flatten", [features], ["features"])]
        shape: list[str | int] = ["n", self.height, self.width, 3]
        inputs = [helper.make_tensor_value_info(self.pixels, TensorProto.UINT8, shape)]
        outputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["n", count])]
        model = helper.make_model(
            helper.make_graph(nodes, "stage", inputs, outputs, self.tensors),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        return bytes(model.SerializeToString())


class GraphDescriptor(TransformerMixin, BaseEstimator):
    """From images (arrays, paths, PIL images) to float32 features. There is nothing to learn."""

    def preprocess(self) -> Preprocess:
        raise NotImplementedError

    def graph(self) -> bytes:
        """The stage that a model file holds."""
        raise NotImplementedError

    def fit(self: Descriptor, X: object, y: object = None) -> Descriptor:
        return self

    def transform(self, X: Iterable[ImageInput]) -> Floats:
        require_image_list(self, X)
        if not (images := list(X)):
            raise DataError(f"{type(self).__name__} received no images: pass at least one")
        preprocess, stage = self.preprocess(), Stage(self.graph())

        def describe(batch: slice) -> Floats:
            return stage.run([np.stack([preprocess.apply(image) for image in images[batch]])])[0]

        batches = runs(len(images), batch_size(preprocess.width, preprocess.height))
        return np.concatenate(list(parallel_map(describe, batches)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
