"""Dense layers whose matrix follows from a few parameters, which are all that a file holds."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from weebill.compress.decoders import Decoder

# The hash is a polynomial modulo a prime, because ONNX's opset has no bitwise operations.
_PRIME, _SLOPE, _OFFSET = 2**31 - 1, 1_103_515_245, 1_013_904_223


class StructuredLinear(nn.Module):
    """It is traced as an `nn.Linear`, and runs as one on a device."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def matrix(self) -> Tensor:
        raise NotImplementedError

    def write(self, decoder: Decoder) -> str:
        """Add the nodes that compute `matrix` when a stage is loaded."""
        raise NotImplementedError

    def forward(self, values: Tensor) -> Tensor:
        return functional.linear(values, self.matrix(), self.bias)

    def as_linear(self) -> nn.Linear:
        linear = nn.Linear(self.inputs, self.outputs, bias=False, device="meta")
        linear.weight, linear.bias = nn.Parameter(self.matrix().detach()), self.bias  # type: ignore[assignment]
        return linear


class HashedLinear(StructuredLinear):
    """A hash of a weight's place picks its bucket and its sign (Chen et al., 2015)."""

    places: Tensor  # among the buckets, and then their negatives

    def __init__(self, inputs: int, outputs: int, buckets: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.buckets = nn.Parameter(torch.randn(buckets) / math.sqrt(3 * inputs))
        keys = ((_SLOPE * torch.arange(outputs + inputs) + _OFFSET) % _PRIME) ** 2 % _PRIME
        hashes = keys[:outputs, None] * keys[outputs:] % _PRIME
        self.register_buffer("places", (hashes % (2 * buckets)).int(), persistent=False)

    def matrix(self) -> Tensor:
        signed = torch.cat([self.buckets, -self.buckets])
        return signed.index_select(0, self.places.flatten()).view_as(self.places)

    def write(self, decoder: Decoder) -> str:
        node = decoder.node

        def whole(value: int) -> str:
            return decoder.constant(np.array(value, np.int64))

        def keys(start: int, stop: int) -> str:
            line = node("Mul", node("Range", whole(start), whole(stop), whole(1)), whole(_SLOPE))
            line = node("Mod", node("Add", line, whole(_OFFSET)), whole(_PRIME))
            return node("Mod", node("Mul", line, line), whole(_PRIME))

        rows = decoder.reshaped(keys(0, self.outputs), (-1, 1))
        products = node("Mul", rows, keys(self.outputs, self.outputs + self.inputs))
        places = node("Mod", node("Mod", products, whole(_PRIME)), whole(2 * len(self.buckets)))
        buckets = decoder.constant(self.buckets.detach().numpy())
        return node("Gather", node("Concat", buckets, node("Neg", buckets), axis=0), places)


class ToeplitzLinear(StructuredLinear):
    """The sum of `rank` products Z1(g) Z-1(h), by FFT (Sindhwani, Sainath and Kumar, 2015).

    Z1(g) is the circulant matrix with first column g, and Z-1(h) the skew-circulant one. They are
    square, on the larger side: inputs are padded with zeros, and spare outputs are dropped.
    """

    def __init__(self, inputs: int, outputs: int, rank: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.side = max(inputs, outputs)
        deviation = (3 * inputs * rank * self.side) ** -0.25
        # Flat, so that no optimizer treats these unrelated vectors as a matrix.
        self.generators = nn.Parameter(deviation * torch.randn(2 * rank * self.side))

    def forward(self, values: Tensor) -> Tensor:
        circulant, skew = self.generators.view(2, -1, self.side)
        # Turning each entry by a root of -1 makes a skew-circulant product a circulant one.
        turns = torch.exp(1j * math.pi / self.side * torch.arange(self.side, device=values.device))
        padded = functional.pad(values.float(), (0, self.side - self.inputs)).unsqueeze(-2)
        spectra = torch.fft.fft(turns * skew) * torch.fft.fft(turns * padded)
        halfway = (torch.fft.ifft(spectra) * turns.conj()).real
        total = (torch.fft.rfft(circulant) * torch.fft.rfft(halfway)).sum(dim=-2)
        outputs: Tensor = torch.fft.irfft(total, self.side)[..., : self.outputs]
        return outputs if self.bias is None else outputs + self.bias

    def matrix(self) -> Tensor:
        """Row i is the sum of (row i of Z1(g)) Z-1(h), which is a correlation with h."""
        places = torch.arange(self.side, device=self.generators.device)
        lags = (places[: self.outputs, None] - places) % self.side
        total = self.generators.new_zeros(self.outputs, self.inputs)
        for circulant, skew in zip(*self.generators.view(2, -1, self.side), strict=True):
            spectrum = torch.fft.rfft(torch.cat([skew, -skew])).conj()
            rows = torch.fft.irfft(torch.fft.rfft(circulant[lags], 2 * self.side) * spectrum)
            total = total + rows[:, : self.inputs]
        return total

    def write(self, decoder: Decoder) -> str:
        """M[i, j] - M[i - 1, j - 1] has a low rank, and M is its running sum along the diagonals.

        Flattened and cut into rows of `inputs` + 1, the matrix has its diagonals as columns.
        """
        node, constant = decoder.node, decoder.constant
        stride, size = self.inputs + 1, self.outputs * self.inputs
        matrix = self.matrix().detach()
        circulant, skew = self.generators.detach().view(2, -1, self.side)
        # Inside, the step is the sum of -2 g[i] h[side - j]. The first row and column are stored.
        left = functional.pad(circulant[:, 1 : self.outputs].T, (0, 0, 1, 0))
        right = functional.pad(-2 * skew.flip(1)[:, : self.inputs - 1], (1, 0))
        first_row = functional.pad(matrix[0, 1:], (1, 0))
        first_column = matrix[:, 0] - functional.pad(matrix[:, -1], (2, 0))[:-2]
        lefts = [left, torch.eye(self.outputs, 1), first_column[:, None]]
        rights = [right, first_row[None], torch.eye(1, self.inputs)]
        factors = torch.hstack(lefts), torch.vstack(rights)
        steps = decoder.reshaped(node("MatMul", *(constant(f.numpy()) for f in factors)), (-1,))
        padded = node("Pad", steps, constant(np.array([0, -size % stride], np.int64)))
        sums = node("CumSum", decoder.reshaped(padded, (-1, stride)), constant(np.array(0)))
        bounds = (constant(np.array([bound], np.int64)) for bound in (0, size))
        flat = node("Slice", decoder.reshaped(sums, (-1,)), *bounds)
        return decoder.reshaped(flat, matrix.shape)
