"""Bilinear projection-based binary codes (Gong, Kumar, Rowley and Lazebnik, 2013).

A vector is read as a matrix X, and its code is sign(L' X R). L and R have orthonormal columns, and
maximise the sum of |L' X R|. Together they are far smaller than one projection of the whole.
"""

from typing import Any, ClassVar

import numpy as np
from scipy import linalg
from sklearn.utils import check_random_state

from weebill.methods.blocks import row_blocks
from weebill.methods.checks import COUNT, Array, Constraints, Matrix
from weebill.methods.codes.compressor import BinaryCompressor, require_samples


class BPBC(BinaryCompressor):
    """`n_rows` is the height of the matrix, such as VLAD's number of words; None makes a square."""

    _parameter_constraints: ClassVar[Constraints] = {
        **BinaryCompressor._parameter_constraints,
        "n_rows": [COUNT, None],
        "n_iter": [COUNT],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        code_bytes: int = 16,
        *,
        n_rows: int | None = None,
        n_iter: int = 3,
        random_state: Any = None,
    ) -> None:
        self.code_bytes = code_bytes
        self.n_rows = n_rows
        self.n_iter = n_iter
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any = None) -> "BPBC":
        X = self._training_matrix(X)
        require_samples(self, X)
        height = min(self.n_rows or round(X.shape[1] ** 0.5), X.shape[1])
        width = -(-X.shape[1] // height)
        code_height, code_width = _code_shape(height, width, 8 * self.code_bytes)
        random = check_random_state(self.random_state)
        self.mean_ = X.mean(axis=0)
        self.left_ = _orthonormal(random.randn(height, code_height).astype(X.dtype))
        self.right_ = _orthonormal(random.randn(width, code_width).astype(X.dtype))
        blocks = row_blocks(*X.shape, cells=1 << 20)
        for _ in range(self.n_iter):
            self.left_ = _orthonormal(np.sum([self._pulls(X[rows])[0] for rows in blocks], axis=0))
            self.right_ = _orthonormal(np.sum([self._pulls(X[rows])[1] for rows in blocks], axis=0))
        self._set_bits(code_height * code_width)
        return self

    def _matrices(self, X: Array) -> Array:
        shape = (len(X), len(self.left_), len(self.right_))
        padding = shape[1] * shape[2] - X.shape[1]
        return np.pad(X - self.mean_, ((0, 0), (0, padding))).reshape(shape)

    def _pulls(self, X: Array) -> tuple[Array, Array]:
        """The objective's gradients in L and in R."""
        matrices = self._matrices(X)
        by_right, by_left = matrices @ self.right_, self.left_.T @ matrices
        signs = np.sign(self.left_.T @ by_right)
        return (
            (by_right @ signs.transpose(0, 2, 1)).sum(axis=0),
            np.tensordot(by_left, signs, axes=([0, 1], [0, 1])),
        )

    def _bits(self, X: Matrix) -> Array:
        return np.asarray(self.left_.T @ self._matrices(X) @ self.right_ > 0).reshape(len(X), -1)


def _code_shape(height: int, width: int, bits: int) -> tuple[int, int]:
    """Nearly the matrix's own proportions, with as many of the bits as will fit."""
    even = height * min(1.0, bits / (height * width)) ** 0.5
    shapes = [(rows, min(width, bits // rows)) for rows in range(1, min(height, bits) + 1)]
    return max(
        shapes, key=lambda shape: np.log(np.prod(shape)) - 0.1 * abs(np.log(shape[0] / even))
    )


def _orthonormal(matrix: Array) -> Array:
    return np.asarray(linalg.polar(matrix)[0])
