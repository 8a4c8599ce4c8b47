"""An exit's projection, which is stored and loaded as blocks of columns."""

from collections.abc import Sequence

import numpy as np

from weebill.errors import ModelFileError
from weebill.model.arrays import Floats
from weebill.model.fields import LARGEST_VALUE
from weebill.model.queries import add_to_first, products

_WORTH_SKIPPING = 20_000  # zeros
_LARGEST_SQUARE = LARGEST_VALUE**2


class Projection:
    def __init__(self, weights: Floats, offsets: Floats) -> None:
        """`weights` is columns x features."""
        self.offsets = offsets
        # Features may end in a gist that column 0 alone reads. The others' zeros are not kept.
        width = int(np.flatnonzero(weights[1:].any(axis=0)).max(initial=0)) + 1
        if len(weights) * (weights.shape[1] - width) < _WORTH_SKIPPING:
            width = weights.shape[1]
        self._shared, self._gist = (
            np.ascontiguousarray(weights[:, :width]),
            weights[0, width:].copy(),
        )

    @property
    def weights(self) -> Floats:
        if not len(self._gist):
            return self._shared
        weights: Floats = np.pad(self._shared, ((0, 0), (0, len(self._gist))))
        weights[0, self._shared.shape[1] :] = self._gist
        return weights

    def __len__(self) -> int:
        return len(self.offsets)

    def __call__(self, features: Floats) -> Floats:
        if gist := len(self._gist):
            embeddings = products(features[..., :-gist], self._shared)
            add_to_first(embeddings, features[..., -gist:], self._gist)
        else:
            embeddings = products(features, self._shared)
        embeddings += self.offsets
        values = embeddings if embeddings.ndim == 1 else embeddings.ravel()
        if not values.dot(values) < _LARGEST_SQUARE:  # or NaN would pass for an answer or a code
            raise ModelFileError("the model's values overflow or are not numbers: fit it again")
        return embeddings

    def first(self, columns: int) -> "Projection":
        """A copy, so that the rest can be freed."""
        return Projection(self.weights[:columns].copy(), self.offsets[:columns].copy())

    @staticmethod
    def join(blocks: Sequence["Projection"]) -> "Projection":
        weights = np.concatenate([block.weights for block in blocks])
        return Projection(weights, np.concatenate([block.offsets for block in blocks]))

    @staticmethod
    def from_bytes(block: bytes, columns: int, features: int) -> "Projection":
        record = np.frombuffer(block, _layout(columns, features))[0]
        with np.errstate(all="ignore"):
            weights = record["levels"] * np.exp2(record["exponents"].astype(np.float32))
            weights *= record["steps"][:, None]
        if not (np.isfinite(weights).all() and np.isfinite(record["offsets"]).all()):
            raise ValueError("a weight of a projection is not finite")
        return Projection(weights, record["offsets"].copy())

    def to_bytes(self, typical: Floats) -> bytes:
        """8 bits a weight. Rounding leaves the embedding of the features `typical` as it was."""
        # Features differ in scale by orders of magnitude, so each has a power of two of its own.
        weights = self.weights
        peaks = np.abs(weights).max(axis=1, keepdims=True)
        shares = np.abs(weights / np.where(peaks > 0, peaks, 1)).max(axis=0)
        exponents = np.ceil(np.log2(np.maximum(shares, 2.0**-40)))
        scaled = weights / np.exp2(exponents)
        steps = np.abs(scaled).max(axis=1, keepdims=True) / 127
        levels = np.rint(scaled / np.where(steps > 0, steps, 1))
        offsets = self.offsets + (weights - levels * steps * np.exp2(exponents)) @ typical
        fields = (steps[:, 0], offsets, exponents, levels)
        return np.array(fields, _layout(*weights.shape)).tobytes()


def block_bytes(columns: int, features: int) -> int:
    return 8 * columns + features + columns * features


def _layout(columns: int, features: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("steps", "<f4", (columns,)),
            ("offsets", "<f4", (columns,)),
            ("exponents", "i1", (features,)),
            ("levels", "i1", (columns, features)),
        ]
    )
