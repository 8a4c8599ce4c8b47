"""Nystroem's approximation (Williams and Seeger, 2001): the survey's Eqs. 16 to 20.

Beyond scikit-learn's `Nystroem`, it has adaptive anchors (Deshpande et al., 2006), k-means anchors
(Zhang et al., 2008), and the non-symmetric correction of Yang and Wu (2013).
"""

from typing import Any, ClassVar

import numpy as np
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import StrOptions

from weebill.errors import DataError
from weebill.methods.blocks import row_blocks, runs
from weebill.methods.centres import learn_centres
from weebill.methods.checks import COUNT, POSITIVE, Array, Constraints, Estimator, Matrix, dense
from weebill.methods.kernels import KERNELS, Kernel, default_gamma, kernel_matrix

_ADAPTIVE_ROUNDS = 10
_CANDIDATES_PER_ANCHOR = 20
_TRANSFORMS = {"log": np.log1p, "sqrt": np.sqrt}


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Approximates a kernel from its values at `n_components` anchors.

    `correction` is the T of Eq. 19, "log" or "sqrt"; None gives the classic, symmetric form.
    `gamma`, for "rbf" and "laplacian", defaults to one over the typical distance.
    """

    _takes_sparse = True
    _parameter_constraints: ClassVar[Constraints] = {
        "kernel": KERNELS,
        "gamma": [POSITIVE, None],
        "n_components": [COUNT],
        "anchors": [StrOptions({"random", "adaptive", "kmeans"})],
        "correction": [StrOptions(set(_TRANSFORMS)), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        kernel: Kernel = "rbf",
        *,
        gamma: float | None = None,
        n_components: int = 100,
        anchors: str = "kmeans",
        correction: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_components = n_components
        self.anchors = anchors
        self.correction = correction
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any = None) -> "Nystroem":
        X = self._training_matrix(X)
        self.gamma_ = self.gamma or default_gamma(X, self.kernel)
        self.components_ = self._choose_anchors(X)
        self._n_features_out = len(self.components_)
        gram = self._kernel(self.components_, self.components_)
        self.normalization_ = _inverse_root(gram)
        if self.correction is not None:
            root = gram @ self.normalization_
            self.regression_ = linalg.pinv(self._explain(gram), rtol=1e-7) @ root
            step = max(1, X.shape[0] // (_CANDIDATES_PER_ANCHOR * self.n_components))
            self.positive_part_ = _positive_part(*self._factors(X[::step].astype(np.float64)))
        return self

    def factors(self, X: Matrix) -> tuple[Array, Array]:
        """Eq. 18 as two sets of features: K(x, z) is about the first of x times the second of z."""
        return self._factors(self._query_matrix(X))

    def approximate_kernel(self, X: Matrix, Y: Matrix = None) -> Array:
        """Eq. 20, which is Eq. 16 when there is no correction."""
        left, right = self.factors(X)
        other_left, other_right = (left, right) if Y is None else self.factors(Y)
        return np.asarray((left @ other_right.T + right @ other_left.T) / 2)

    def transform(self, X: Matrix) -> Array:
        """With a correction, inner products are the positive part of Eq. 20."""
        left, right = self.factors(X)
        if self.correction is None:
            return right
        return np.asarray(np.hstack([left, right]) @ self.positive_part_.astype(right.dtype))

    def _factors(self, X: Matrix) -> tuple[Array, Array]:
        right = np.empty((X.shape[0], len(self.components_)), X.dtype)
        left = right if self.correction is None else np.empty_like(right)
        for block in row_blocks(*left.shape, cells=1 << 21):
            similarities = self._kernel(X[block], self.components_)
            right[block] = similarities @ self.normalization_
            if self.correction is not None:
                left[block] = self._explain(similarities) @ self.regression_
        return left, right

    def _kernel(self, X: Matrix, Y: Matrix) -> Array:
        return kernel_matrix(X, Y, self.kernel, self.gamma_).astype(np.float64)

    def _explain(self, similarities: Array) -> Array:
        assert self.correction is not None
        if (lowest := similarities.min()) < 0:
            raise DataError(
                f"the kernel took the value {lowest:g}, and correction={self.correction!r} needs "
                "values from 0 up: pass correction=None"
            )
        return np.insert(_TRANSFORMS[self.correction](similarities), 0, 1, axis=1)

    def _choose_anchors(self, X: Matrix) -> Array:
        random = check_random_state(self.random_state)
        order = random.permutation(X.shape[0])
        if self.anchors == "random" or X.shape[0] <= self.n_components:
            return dense(X[order[: self.n_components]])
        pool = X[order[: _CANDIDATES_PER_ANCHOR * self.n_components]]
        if self.anchors == "adaptive":
            return dense(pool[self._sample_adaptively(pool, random)])
        return learn_centres(pool, self.n_components, random, max_iter=10)

    def _sample_adaptively(self, pool: Matrix, random: np.random.RandomState) -> Array:
        """Each round draws samples by their squared distance from the span of the anchors."""
        blocks = runs(pool.shape[0], 64)
        own = np.concatenate(
            [self._kernel(pool[block], pool[block]).diagonal() for block in blocks]
        )
        chosen, similarities, residuals = np.empty(0, np.intp), np.empty((len(own), 0)), own
        for batch in np.array_split(
            range(self.n_components), min(self.n_components, _ADAPTIVE_ROUNDS)
        ):
            weights = np.maximum(residuals, 1e-12 * own.max() + 1e-300)
            weights[chosen] = 0
            drawn = random.choice(len(own), len(batch), replace=False, p=weights / weights.sum())
            chosen = np.concatenate([chosen, drawn])
            similarities = np.hstack([similarities, self._kernel(pool, pool[drawn])])
            residuals = own - ((similarities @ _inverse_root(similarities[chosen])) ** 2).sum(
                axis=1
            )
        return chosen


def _positive_part(left: Array, right: Array) -> Array:
    """Maps both factors, side by side, to the leading eigenvectors of their symmetric product."""
    both, count = np.hstack([left, right]), left.shape[1]
    whitener = _inverse_root(both.T @ both)
    first, second = np.hsplit((both @ whitener).T @ both, 2)
    values, vectors = linalg.eigh((first @ second.T + second @ first.T) / 2)
    return np.asarray(whitener @ vectors[:, -count:] * np.sqrt(np.maximum(values[-count:], 0)))


def _inverse_root(gram: Array) -> Array:
    """Of a pseudo-inverse: directions that float32's rounding could have made up are dropped."""
    values, vectors = linalg.eigh(gram)
    kept = values > 1e-7 * max(values[-1], 0)
    return np.asarray((vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T)
