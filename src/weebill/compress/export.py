"""Stages whose coded weights stay coded."""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from torch import nn

from weebill.compress.codings import coded_layers
from weebill.compress.data import Data
from weebill.compress.decoders import Decoder
from weebill.compress.structured import StructuredLinear
from weebill.errors import DataError
from weebill.nets.export import export_stages, serialize
from weebill.nets.nested import NestedNetwork, Stage

_TOLERANCE = 1e-4  # as a share of a row's largest weight


def trace(module: nn.Module, data: Data) -> list[bytes]:
    """Graphs in float32: a nested network's stages, or any other module as one stage."""
    module = copy.deepcopy(module)
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, StructuredLinear):
                setattr(parent, name, layer.as_linear())
    whole = [Stage(module, nn.Identity(), last=True)]
    stages = list(module.stages) if isinstance(module, NestedNetwork) else whole
    height, width = data.frame.shape[1:3]
    return exported(stages, width, height, None, "uint8 N x H x W x RGB")


def exported(
    stages: Sequence[nn.Module], width: int, height: int, bits: int | None, inputs: str
) -> list[bytes]:
    """`export_stages` for a user's module, which is meant to take `inputs`."""
    try:
        return export_stages(stages, width, height, bits=bits)
    except Exception as error:  # the module's own code may raise anything
        cause = str(error).partition("\n")[0]
        raise DataError(
            f"the network can't be exported ({cause}): it must take {inputs}, return one tensor, "
            "and use only operations that ONNX has"
        ) from error


def encode(graphs: Sequence[bytes], module: nn.Module) -> list[bytes]:
    """Put a decoder in the place of each coded weight, and store other weights as float16.

    Tracing renames weights, transposes some, and folds batch norm into their rows. So a weight is
    known by its values, which also proves that its decoder gives it back.
    """
    patterns, writers = _decodable(module)
    stages = []
    for graph in graphs:
        model, decoder = onnx.load_from_string(graph), Decoder("decoder/")
        written: dict[int, str] = {}
        for tensor in list(model.graph.initializer):
            match = _find(numpy_helper.to_array(tensor), patterns)
            if match is None:
                continue
            number, factors, transposed = match
            if number not in written:
                written[number] = writers[number](decoder)
            value = written[number]
            if not np.allclose(factors, 1):
                value = decoder.node("Mul", value, decoder.constant(factors))
            kind = "Transpose" if transposed else "Identity"
            decoder.nodes.append(onnx.helper.make_node(kind, [value], [tensor.name]))
            model.graph.initializer.remove(tensor)
        nodes = [*decoder.nodes, *map(copy.deepcopy, model.graph.node)]
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(decoder.tensors)
        stages.append(serialize(model, smallest_quantized=sys.maxsize))
    return stages


def _decodable(
    module: nn.Module,
) -> tuple[list[NDArray[np.float32]], list[Callable[[Decoder], str]]]:
    """What each decoder gives, and what writes it."""
    patterns = []
    writers: list[Callable[[Decoder], str]] = []
    for weight, coding in coded_layers(module).values():
        patterns.append(coding.pattern(weight.detach()).numpy())
        writers.append(partial(coding.write, weight.detach()))
    for layer in module.modules():
        if isinstance(layer, StructuredLinear):
            patterns.append(layer.matrix().detach().numpy())
            writers.append(layer.write)
    return patterns, writers


def _find(
    values: NDArray[np.float32], patterns: Sequence[NDArray[np.float32]]
) -> tuple[int, NDArray[np.float32], bool] | None:
    """Which pattern gives the values, with what factor in each row, and whether transposed."""
    for transposed in (False, True) if values.ndim == 2 else (False,):
        wanted = values.T if transposed else values
        for number, pattern in enumerate(patterns):
            if wanted.dtype != np.float32 or wanted.shape != pattern.shape:
                continue
            rows, others = wanted.reshape(len(wanted), -1), pattern.reshape(len(wanted), -1)
            peaks = np.abs(others).argmax(axis=1, keepdims=True)
            tops, bottoms = (np.take_along_axis(each, peaks, 1) for each in (rows, others))
            factors = np.divide(tops, bottoms, out=np.ones_like(tops), where=bottoms != 0)
            if (np.abs(rows - factors * others) <= _TOLERANCE * np.abs(tops)).all():
                return number, factors.reshape(-1, *[1] * (wanted.ndim - 1)), transposed
    return None
