"""ONNX nodes that rebuild a weight from its compressed form.

They depend on no input, so ONNX Runtime runs them once, while it loads a stage, and the model file
needs no codec of its own. Each list of symbols is a byte a value, which deflate then Huffman-codes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from weebill.methods.nodes import Nodes

LONGEST_GAP = 255
# A Huffman code spends a whole bit on each zero. Below this share of others, gaps cost less.
_SPARSE_BELOW = 0.45


class Decoder(Nodes):
    def indices(self, source: str) -> str:
        return self.node("Cast", source, to=TensorProto.INT32)

    def symbols(self, values: NDArray[Any]) -> str:
        """As they are or, when most are zero, as the others and the gaps between them."""
        if np.count_nonzero(values) >= _SPARSE_BELOW * values.size:
            return self.constant(values)
        gaps, kept = gaps_and_values(values.ravel())
        steps, axis = self.indices(self.constant(gaps)), self.constant(np.array(0, np.int32))
        positions = self.node("CumSum", steps, axis, exclusive=1)
        # No number in the file says how much to allocate: the gaps add up to it.
        size = self.node("Cast", self.node("ReduceSum", steps), to=TensorProto.INT64)
        zero = numpy_helper.from_array(np.zeros(1, values.dtype))
        zeros = self.node("ConstantOfShape", size, value=zero)
        scattered = self.node("ScatterElements", zeros, positions, self.constant(kept))
        return self.reshaped(scattered, values.shape)


def gaps_and_values(values: NDArray[Any]) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """The first value and all that aren't zero, each with the gap to the next or to the end.

    Zeros bridge the gaps that overflow a byte.
    """
    stored = values != 0
    stored[0] = True
    gaps = np.diff(np.flatnonzero(stored), append=len(values))
    entries = -(-gaps // LONGEST_GAP)
    ends = np.cumsum(entries) - 1
    bridged = np.full(ends[-1] + 1, LONGEST_GAP, np.uint8)
    bridged[ends] = gaps - LONGEST_GAP * (entries - 1)
    return bridged, values[np.cumsum(bridged, dtype=np.intp) - bridged]
