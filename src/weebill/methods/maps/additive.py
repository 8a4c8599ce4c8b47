"""Feature maps for the intersection kernel, one feature at a time.

For chi-squared, scikit-learn's `AdditiveChi2Sampler` is Vedaldi and Zisserman's map.
"""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from weebill.methods.blocks import row_blocks
from weebill.methods.checks import COUNT, Array, Constraints, Estimator, Matrix
from weebill.methods.levels import feature_ceilings


class _AdditiveMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Maps zero to zeros, so sparse input gives sparse output."""

    _takes_sparse = True
    _takes_negative = False
    _n_features_out: int

    def transform(self, X: Matrix) -> Matrix:
        X = self._query_matrix(X)
        width = self._n_features_out // X.shape[1]
        if sparse.issparse(X):
            mapped = self._map(X.data, X.indices).astype(X.dtype)[:, None, :]
            shape = (X.shape[0], self._n_features_out)
            return sparse.bsr_array((mapped, X.indices, X.indptr), shape).tocsr()
        out = np.empty((*X.shape, width), X.dtype)
        for block in row_blocks(len(X), self._n_features_out):
            out[block] = self._map(X[block], np.arange(X.shape[1]))
        return out.reshape(len(X), -1)

    def _map(self, values: Array, features: Array) -> Array:
        """Adds a last axis."""
        raise NotImplementedError


class VedaldiZisserman(_AdditiveMap):
    """The homogeneous kernel map (2012) for intersection: 2 `order` + 1 values per feature.

    min(x, z) = sqrt(xz) exp(-|t| / 2) with t = ln(x / z). The second factor is cut to one period
    and expanded as a Fourier series.
    """

    _parameter_constraints: ClassVar[Constraints] = {"order": [COUNT]}

    def __init__(self, order: int = 2) -> None:
        self.order = order

    def fit(self, X: Matrix, y: Any = None) -> "VedaldiZisserman":
        X = self._training_matrix(X)
        self._n_features_out = X.shape[1] * (2 * self.order + 1)
        period = 2.0 * np.log(self.order + 0.99) + 4.6
        harmonics = np.arange(self.order + 1)
        self.frequencies_ = 2 * np.pi * harmonics / period
        cut = 1 - (-1.0) ** harmonics * np.exp(-period / 4)
        coefficients = cut / (0.25 + self.frequencies_**2) / period
        self.amplitudes_ = np.sqrt(coefficients * np.where(harmonics > 0, 2, 1))
        return self

    def _map(self, values: Array, features: Array) -> Array:
        roots, logarithms = np.sqrt(values), np.log(np.where(values > 0, values, 1))
        parts = [float(self.amplitudes_[0]) * roots]
        for amplitude, frequency in zip(
            self.amplitudes_[1:].tolist(), self.frequencies_[1:].tolist(), strict=True
        ):
            phases = frequency * logarithms
            parts += [amplitude * roots * np.cos(phases), amplitude * roots * np.sin(phases)]
        return np.stack(parts, axis=-1)


class MajiBerg(_AdditiveMap):
    """Maji and Berg's map (2009): each feature in unary, with a fractional last digit.

    A feature's range in training is cut into `n_bins`. The product of two codes is min(x, z)
    exactly, unless both fall in one bin.
    """

    _parameter_constraints: ClassVar[Constraints] = {"n_bins": [COUNT]}

    def __init__(self, n_bins: int = 10) -> None:
        self.n_bins = n_bins

    def fit(self, X: Matrix, y: Any = None) -> "MajiBerg":
        X = self._training_matrix(X)
        self._n_features_out = X.shape[1] * self.n_bins
        self.bin_widths_ = feature_ceilings(X) / self.n_bins
        return self

    def _map(self, values: Array, features: Array) -> Array:
        widths = self.bin_widths_[features]
        positions = values / np.where(widths > 0, widths, 1)
        digits = np.clip(positions[..., None] - np.arange(self.n_bins, dtype=values.dtype), 0, 1)
        return np.asarray(digits * np.sqrt(widths)[:, None])
