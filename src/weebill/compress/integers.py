"""Running chosen layers of an ONNX graph in 8-bit integers."""

import copy
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from weebill.methods.nodes import Nodes
from weebill.model.sessions import Stage
from weebill.nets.export import quantize

# Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights would overflow.
_WEIGHT_BITS = 7
_CLIPPED = 1e-5  # of the values at each end, so that one outlier can't coarsen all the rest
_PRODUCTS = {"Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}


class Site(NamedTuple):
    """A node that multiplies matrices or convolves."""

    stage: int
    node: int


class Calibrated:
    """Float32 stages, with the range of values into and out of each of `sites`.

    The `unsuitable` ones can't run in integers.
    """

    def __init__(self, graphs: Sequence[bytes], batches: Iterable[NDArray[np.uint8]]) -> None:
        self._models = [onnx.load_from_string(graph) for graph in graphs]
        self._ends = {
            Site(stage, number): ends
            for stage, model in enumerate(self._models)
            for number, ends in _ends(model.graph).items()
        }
        self.sites = list(self._ends)
        self.unsuitable = [
            Site(stage, number)
            for stage, model in enumerate(self._models)
            for number, node in enumerate(model.graph.node)
            if node.op_type in _PRODUCTS and Site(stage, number) not in self._ends
        ]
        self._ranges: dict[tuple[int, str], tuple[float, float]] = {}
        carried: list[list[NDArray[Any]]] = [[batch] for batch in batches]
        for stage in range(len(graphs)):
            carried = self._calibrate(stage, carried)

    def describe(self, site: Site) -> str:
        graph = self._models[site.stage].graph
        node = graph.node[site.node]
        weights = [each for each in graph.initializer if each.name in node.input[1:2]]
        shapes = [" x ".join(map(str, each.dims)) for each in weights]
        return f"stage {site.stage}, node {site.node} ({' '.join([node.op_type, *shapes])})"

    def _calibrate(self, stage: int, batches: list[list[NDArray[Any]]]) -> list[list[NDArray[Any]]]:
        model = copy.deepcopy(self._models[stage])
        count = len(model.graph.output)
        names = sorted(
            {n for site, ends in self._ends.items() if site.stage == stage for n in ends}
        )
        for name in names:
            model.graph.node.append(helper.make_node("Identity", [name], [f"{name}/seen"]))
            model.graph.output.append(helper.make_empty_tensor_value_info(f"{name}/seen"))
        session, carried = Stage(model.SerializeToString()), []
        for inputs in batches:
            outputs = session.run(inputs)
            carried.append(outputs[1:count])
            for name, values in zip(names, outputs[count:], strict=True):
                low, high = self._ranges.get((stage, name), (0.0, 1e-6))
                least, most = np.quantile(values, [_CLIPPED, 1 - _CLIPPED]).tolist()
                self._ranges[stage, name] = min(low, least), max(high, most)
        return carried

    def graphs(self, sites: Collection[Site]) -> list[bytes]:
        """In QDQ form, which ONNX Runtime fuses into integer kernels when it loads them."""
        return [self._graph(stage, sites) for stage in range(len(self._models))]

    def _graph(self, stage: int, sites: Collection[Site]) -> bytes:
        model, added = copy.deepcopy(self._models[stage]), Nodes("int8/")
        graph = model.graph
        weights = {tensor.name: tensor for tensor in graph.initializer}
        results = {self._ends[site][-1] for site in sites if site.stage == stage}

        def grid(name: str) -> tuple[np.float32, list[str]]:
            low, high = self._ranges[stage, name]
            step = np.float32((high - low) / 255)
            zero = np.array(round(-low / step), np.uint8)
            return step, [added.constant(np.array(step)), added.constant(zero)]

        def rounded(source: str, settings: list[str]) -> str:
            levels = added.node("QuantizeLinear", source, *settings)
            return added.node("DequantizeLinear", levels, *settings)

        def restored(levels: NDArray[Any], steps: NDArray[np.float32], axis: int = 0) -> str:
            parts = levels, steps, np.zeros(len(steps), levels.dtype)
            return added.node("DequantizeLinear", *map(added.constant, parts), axis=axis)

        for number, node in enumerate(copy.deepcopy(graph).node):
            if Site(stage, number) in sites:
                step, settings = grid(node.input[0])
                if node.input[0] not in results:
                    node.input[0] = rounded(node.input[0], settings)
                weight, axis = numpy_helper.to_array(weights[node.input[1]]), _output_axis(node)
                levels, steps = quantize(weight, _WEIGHT_BITS, axis)
                # A dead filter's step would put its bias beyond 32 bits.
                alive = levels.swapaxes(0, axis).reshape(steps.size, -1).any(axis=1)
                steps = np.where(alive, steps.ravel(), 1e-4)
                node.input[1] = restored(levels, steps, axis)
                for name in node.input[2:]:
                    bias = np.rint(numpy_helper.to_array(weights[name]) / (step * steps))
                    node.input[2] = restored(
                        bias.clip(-(2**30), 2**30).astype(np.int32), step * steps
                    )
            added.nodes.append(node)
            if (result := node.output[0]) in results:
                node.output[0] = f"{result}/exact"
                rounded(node.output[0], grid(result)[1])
                added.nodes[-1].output[0] = result

        used = {name for node in added.nodes for name in node.input}
        tensors = [copy.deepcopy(tensor) for name, tensor in weights.items() if name in used]
        del graph.node[:], graph.initializer[:]
        graph.node.extend(added.nodes)
        graph.initializer.extend([*tensors, *added.tensors])
        return bytes(model.SerializeToString())


def _output_axis(node: onnx.NodeProto) -> int:
    """A dense layer without a bias, or on tokens, is a MatMul with its weight transposed."""
    return 1 if node.op_type == "MatMul" else 0


def _ends(graph: onnx.GraphProto) -> dict[int, tuple[str, str]]:
    """The input and the result of each node that can run in integers, its ReLU included."""
    ranks = {t.name: len(t.dims) for t in graph.initializer if t.data_type == TensorProto.FLOAT}
    ends = {}
    for number, node in enumerate(graph.node):
        if not all(name in ranks for name in node.input[1:]):
            continue
        by_rows = any(field.name == "transB" and field.i for field in node.attribute)
        by_columns = node.op_type == "MatMul" and ranks[node.input[1]] == 2
        if node.op_type == "Conv" or by_rows or by_columns:
            readers = [other for other in graph.node if node.output[0] in other.input]
            last = readers[0] if [each.op_type for each in readers] == ["Relu"] else node
            ends[number] = node.input[0], last.output[0]
    return ends
