"""Compressed weights: the symbols, gaps, codebooks and shapes that a stage decodes as it loads."""

import numpy as np
import onnx
from onnx import numpy_helper

from fuzz.model_file import packed, reader, repaired
from fuzz.mutations import WHOLE_NUMBERS, damaged_bytes

__all__ = ["mutated", "reader"]


def mutated(random, models):
    members = models[random.choice([name for name in models if name.startswith("coded")])]
    name = random.choice(["stage0.onnx", "stage1.onnx"])
    stage = onnx.load_from_string(members[name])
    tensors = stage.graph.initializer
    nodes = [node for node in stage.graph.node if node.output[0].startswith("decoder")]
    for _ in range(random.choice([1, 1, 2, 3])):
        if random.random() < 0.85:
            _damage_tensor(random, random.choice(tensors))
        else:
            _damage_node(random, random.choice(nodes), nodes, tensors)
    return packed(repaired(members, name, stage.SerializeToString()))


def _number(random):
    return (random.choice(WHOLE_NUMBERS) - random.randrange(2)) % 2**63 * random.choice([1, 1, -1])


def _damage_tensor(random, tensor):
    size = len(tensor.raw_data)
    match random.randrange(8):
        case 0:
            tensor.raw_data = damaged_bytes(random, tensor.raw_data)
        case 1:
            tensor.dims[:] = random.choice(
                [tensor.dims[::-1], tensor.dims[1:], [*tensor.dims, 1], [_number(random)]]
            )
        case 2:
            tensor.data_type = random.randrange(24)
        case 3 | 4 if (values := _values(tensor)) is not None:
            # Sound as a tensor, and wrong as a list of gaps, codes or sizes.
            count = random.choice([0, 1, values.size - 1, values.size + 1, 50 * values.size])
            changed = values.copy()
            changed.flat[random.randrange(values.size)] = np.int64(_number(random)).astype(
                values.dtype if values.dtype.kind in "iu" else np.int8
            )
            values = random.choice([changed, changed, np.resize(values, count)])
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        case _:
            tensor.raw_data = damaged_bytes(random, tensor.raw_data).ljust(size)[:size]


def _values(tensor):
    """None where earlier damage has left none."""
    try:
        values = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        return None
    return values if values.size and values.dtype.kind in "iuf" else None


def _damage_node(random, node, nodes, tensors):
    match random.randrange(3):
        case 0 if node.attribute:
            attribute = node.attribute[0]
            if attribute.HasField("t"):
                _damage_tensor(random, attribute.t)
            elif attribute.ints:
                attribute.ints[random.randrange(len(attribute.ints))] = _number(random)
            else:
                attribute.i = random.randrange(24)
        case 1:
            node.op_type = random.choice(nodes).op_type
        case _:
            values = [*(tensor.name for tensor in tensors), *(other.output[0] for other in nodes)]
            node.input[random.randrange(len(node.input))] = random.choice(values)
