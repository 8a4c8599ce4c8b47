"""Codes from any projection whose columns come in order of worth."""

import warnings
from typing import Any, ClassVar

import faiss
import numpy as np
from sklearn import cross_decomposition, decomposition
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils._param_validation import HasMethods

from weebill.errors import DataError
from weebill.methods.checks import Array, Constraints, Matrix
from weebill.methods.codes.compressor import Compressor, require_samples


class _ScalarCode(Compressor):
    """The leading columns at 4 bits each, or at 8 if there is room for all of them."""

    def _quantise(self, projection: Any, X: Matrix) -> None:
        self.projection_ = projection
        projected = np.asarray(projection.transform(X))
        self._n_features_out = columns = min(projected.shape[1], 2 * self.code_bytes)
        roomy = columns <= self.code_bytes
        kind = faiss.ScalarQuantizer.QT_8bit if roomy else faiss.ScalarQuantizer.QT_4bit
        self.index_ = faiss.IndexScalarQuantizer(columns, kind)
        if not roomy:  # with 16 levels, a range that holds every outlier is too coarse
            self.index_.sq.rangestat = faiss.ScalarQuantizer.RS_quantiles
            self.index_.sq.rangestat_arg = 0.005
        self.index_.train(np.ascontiguousarray(projected[:, :columns], np.float32))
        self.code_bytes_ = self.index_.sa_code_size()

    def _encode(self, X: Matrix) -> Array:
        leading = np.asarray(self.projection_.transform(X))[:, : self._n_features_out]
        return np.asarray(self.index_.sa_encode(np.ascontiguousarray(leading, np.float32)))

    def _decode(self, codes: Array) -> Array:
        return np.asarray(self.index_.sa_decode(codes))


class ProjectionCode(_ScalarCode):
    """Makes a compressor of a transformer, such as `DFE()`, `JGLDA()` or `LADA()`."""

    _parameter_constraints: ClassVar[Constraints] = {
        **Compressor._parameter_constraints,
        "projection": [HasMethods(["fit", "transform"])],
    }

    def __init__(self, projection: Any, code_bytes: int = 16) -> None:
        self.projection = projection
        self.code_bytes = code_bytes

    def fit(self, X: Matrix, y: Any = None) -> "ProjectionCode":
        X = self._training_matrix(X)
        self._quantise(clone(self.projection).fit(X, y), X)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = get_tags(self.projection).target_tags.required
        return tags


class PCA(_ScalarCode):
    """scikit-learn's principal components, as a code."""

    _parameter_constraints: ClassVar[Constraints] = {
        **Compressor._parameter_constraints,
        "random_state": ["random_state"],
    }

    def __init__(self, code_bytes: int = 16, *, random_state: Any = None) -> None:
        self.code_bytes = code_bytes
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any = None) -> "PCA":
        X = self._training_matrix(X)
        require_samples(self, X)
        columns = min(2 * self.code_bytes, *X.shape)
        with np.errstate(invalid="ignore"):  # of the explained share, if all samples are equal
            principal = decomposition.PCA(columns, random_state=self.random_state).fit(X)
        self._quantise(principal, X)
        return self


class PLS(_ScalarCode):
    """scikit-learn's partial least squares against one-hot labels (Schwartz et al., 2009)."""

    _needs_labels = True

    def __init__(self, code_bytes: int = 16) -> None:
        self.code_bytes = code_bytes

    def fit(self, X: Matrix, y: Any) -> "PLS":
        X, labels = self._labelled_matrix(X, y)
        columns = min(2 * self.code_bytes, len(X) - 1, X.shape[1])
        indicators = np.eye(len(self.classes_))[labels]
        self._quantise(_partial_least_squares(X, indicators, columns), X)
        return self


def _partial_least_squares(X: Array, indicators: Array, columns: int) -> Any:
    """Fewer columns if, after some, nothing is left of X that varies with the labels."""
    while columns:
        regression = cross_decomposition.PLSRegression(
            columns, scale=False, tol=1e-4, max_iter=5000
        )
        try:
            with np.errstate(invalid="raise"), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "y residual is constant")
                regression.fit(X, indicators)
        except FloatingPointError:  # it divides zero by zero there
            columns = min(columns - 1, len(regression.n_iter_))
            continue
        if len(regression.n_iter_) == columns:
            return regression
        columns = len(regression.n_iter_)  # those explain the labels in full
    raise DataError(
        f"PLS received {len(X)} samples whose classes all have the same mean, and projects on "
        "how those differ: give features that vary with the class"
    )
