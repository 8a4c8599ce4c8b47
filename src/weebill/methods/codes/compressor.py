"""The one convention that all feature compressors follow."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from weebill.errors import DataError
from weebill.methods.blocks import row_blocks
from weebill.methods.checks import COUNT, Array, Constraints, Estimator, Matrix


class Compressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Stores each sample in at most `code_bytes` bytes.

    `code_bytes_` is what a code really takes: less, when the data can't fill the budget.
    `transform` is `decode(encode(X))`, so the next step of a pipeline sees only what a code holds.
    """

    code_bytes: int
    code_bytes_: int
    _n_features_out: int

    _parameter_constraints: ClassVar[Constraints] = {"code_bytes": [COUNT]}

    def encode(self, X: Matrix) -> Array:
        """Samples x `code_bytes_`, as uint8."""
        return self._encode_blocks(self._query_matrix(X))

    def decode(self, codes: ArrayLike) -> Array:
        """The float32 vectors that codes stand for."""
        check_is_fitted(self)
        codes = np.ascontiguousarray(codes)
        if codes.dtype != np.uint8 or codes.shape[1:] != (self.code_bytes_,):
            raise DataError(
                f"received {codes.dtype} codes of shape {codes.shape}; this {type(self).__name__} "
                f"decodes uint8 rows of {self.code_bytes_} bytes: pass what its encode returned"
            )
        return self._decode(codes)

    def transform(self, X: Matrix) -> Array:
        X = self._query_matrix(X)
        return self._decode(self._encode_blocks(X)).astype(X.dtype, copy=False)

    def _encode_blocks(self, X: Matrix) -> Array:
        return np.concatenate(
            [self._encode(X[rows]) for rows in row_blocks(*X.shape, cells=1 << 22)]
        )

    def _encode(self, X: Matrix) -> Array:
        raise NotImplementedError

    def _decode(self, codes: Array) -> Array:
        raise NotImplementedError


class BinaryCompressor(Compressor):
    """One bit per output, which decodes to -1 or 1."""

    def _set_bits(self, count: int) -> None:
        self._n_features_out, self.code_bytes_ = count, -(-count // 8)

    def _bits(self, X: Matrix) -> Array:
        raise NotImplementedError

    def _encode(self, X: Matrix) -> Array:
        return np.packbits(self._bits(X), axis=1)

    def _decode(self, codes: Array) -> Array:
        bits = np.unpackbits(codes, axis=1, count=self._n_features_out)
        return np.asarray(bits * np.float32(2) - 1)


def require_samples(estimator: Any, X: Matrix) -> None:
    if X.shape[0] < 2:
        raise DataError(f"{type(estimator).__name__} received 1 sample, and learns from 2 or more")
