"""Someone else's ONNX file as a stage: pixels in, features out, for any number of images."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto, helper

from weebill.errors import DataError, ModelFileError
from weebill.methods.nodes import Nodes
from weebill.model.file import AnyPath
from weebill.model.sessions import Stage
from weebill.nets.export import serialize

_OPSETS = range(9, 22)  # up to what the oldest ONNX Runtime that weebill allows can read
_PROBES = 3


@dataclass(frozen=True)
class Input:
    """What a network was trained on: (pixel / 255 - mean) / deviation, in its own channel order."""

    width: int
    height: int
    mean: Sequence[float]
    deviation: Sequence[float]
    channels: Literal["RGB", "BGR"] = "RGB"

    def __post_init__(self) -> None:
        if len(self.mean) != 3 or len(self.deviation) != 3 or min(self.deviation) <= 0:
            raise DataError(
                f"got mean {self.mean} and deviation {self.deviation}; give three numbers each, "
                "for pixels in 0..1, with deviations above 0"
            )
        if max(self.mean) > 1:
            raise DataError(f"got mean {self.mean}; it is for pixels in 0..1, so divide by 255")
        if self.channels not in ("RGB", "BGR"):
            raise DataError(f"got channels {self.channels!r}; give RGB or BGR")


def read_graph(path: AnyPath) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf")
    except (OSError, DecodeError, onnx.checker.ValidationError) as error:
        raise DataError(f"{path} can't be read ({error}); give a whole ONNX file") from error


def as_stage(model: onnx.ModelProto, stated: Input, output: str | None, bits: int) -> bytes:
    """`output` names the value to take as features; None takes the graph's first output."""
    model = copy.deepcopy(model)
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
    if opset not in _OPSETS:
        raise DataError(
            f"the graph has opset {opset}; export it with {_OPSETS[0]} to {_OPSETS[-1]}"
        )
    _give_ends(model.graph, stated, output)
    # Names inside a branch or a loop would not follow when the outer ones are shortened.
    if not any(field.HasField("g") for node in model.graph.node for field in node.attribute):
        _drop_unused(model.graph)
        serialize(model, bits)

    frames = np.random.default_rng(0).integers(0, 256, (_PROBES, stated.height, stated.width, 3))
    frames, stage = frames.astype(np.uint8), model.SerializeToString()
    try:
        session = Stage(stage)
        singly = np.concatenate([session.run([frame[None]])[0] for frame in frames])
    except ModelFileError as error:
        raise DataError(
            f"the graph fails on one image of {stated.width} x {stated.height} ({error}); "
            "state the size that it was exported for"
        ) from error
    try:
        together = session.run([frames])[0]
    except ModelFileError:
        return _one_at_a_time(model, stated)
    alike = together.shape == singly.shape and np.allclose(together, singly, 1e-3, 1e-3)
    return stage if alike else _one_at_a_time(model, stated)


def _give_ends(graph: onnx.GraphProto, stated: Input, output: str | None) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
        names = ", ".join(value.name for value in inputs)
        raise DataError(f"the graph's inputs are: {names}; it must have one, a batch of images")
    name, kind = inputs[0].name, inputs[0].type.tensor_type
    sizes = [each.dim_value for each in kind.shape.dim]
    channels_first = sizes[3] != 3
    wanted = (
        (3, stated.height, stated.width) if channels_first else (stated.height, stated.width, 3)
    )
    if any(size > 0 and size != want for size, want in zip(sizes[1:], wanted, strict=True)):
        raise DataError(
            f"the graph takes images of shape {sizes[1:]}, and not {list(wanted)}: "
            "state its own size, which must have three channels"
        )
    output = output or graph.output[0].name
    if not any(output in node.output for node in graph.node):
        last = ", ".join(node.output[0] for node in graph.node[-4:])
        raise DataError(f"the graph has no value {output!r}; its last ones are {last}")

    added, mean, deviation = Nodes("weebill/"), np.array(stated.mean), np.array(stated.deviation)
    value = added.floats("weebill/pixels")
    if stated.channels == "BGR":
        value = added.node("Gather", value, added.constant(np.array([2, 1, 0])), axis=3)
    if channels_first:
        value = added.node("Transpose", value, perm=[0, 3, 1, 2])
        mean, deviation = mean[:, None, None], deviation[:, None, None]
    value = added.node("Sub", value, added.constant((255 * mean).astype(np.float32)))
    value = added.node("Div", value, added.constant((255 * deviation).astype(np.float32)))
    added.nodes.append(helper.make_node("Cast", [value], [name], to=kind.elem_type))
    added.nodes.extend(map(copy.deepcopy, graph.node))
    added.nodes.append(helper.make_node("Flatten", [added.floats(output)], ["weebill/features"]))

    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
    graph.node.extend(added.nodes)
    graph.initializer.extend(added.tensors)
    graph.input.append(_pixels("weebill/pixels", stated))
    graph.output.append(_features("weebill/features"))


def _drop_unused(graph: onnx.GraphProto) -> None:
    needed = {graph.output[0].name}
    for number in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[number].output):
            del graph.node[number]
        else:
            needed.update(graph.node[number].input)
    for number in reversed(range(len(graph.initializer))):
        if graph.initializer[number].name not in needed:
            del graph.initializer[number]


def _one_at_a_time(model: onnx.ModelProto, stated: Input) -> bytes:
    """For a graph with a batch of one built in: scan it over the images."""
    added = Nodes("weebill/each/")
    singles = added.reshaped("weebill/batch", (-1, 1, stated.height, stated.width, 3))
    features = added.node(
        "Flatten", added.node("Scan", singles, body=model.graph, num_scan_inputs=1)
    )
    ends = [_pixels("weebill/batch", stated)], [_features(features)]
    model.graph.CopyFrom(helper.make_graph(added.nodes, "stage", *ends, added.tensors))
    return bytes(model.SerializeToString())


def _pixels(name: str, stated: Input) -> onnx.ValueInfoProto:
    shape = "n", stated.height, stated.width, 3
    return helper.make_tensor_value_info(name, TensorProto.UINT8, shape)


def _features(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ("n", "width"))
