"""Discriminative feature extraction (Ding et al.), plain and whitened."""

from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.model_selection import check_cv
from sklearn.preprocessing import normalize
from sklearn.utils._param_validation import Interval, StrOptions

from weebill.images import folds
from weebill.methods.checks import COUNT, Constraints, Estimator
from weebill.methods.dfe_objective import Objective, Space, Weights
from weebill.methods.dfe_tuning import Folds, choose_shrinkage, choose_weights, fold_pairs
from weebill.methods.scatters import Matrix, Positions

Tunable = float | Literal["auto"]
_WEIGHT = [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"})]


class DFE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A projection that draws classes together and apart, both as wholes and between neighbours.

    Columns come in order of worth, so every prefix of the output is a smaller extractor: NestDFE.

    Parameters
    ----------
    n_components
        None keeps one column per positive eigenvalue. Any more that are asked for hold the
        principal directions of what is left, which leaves room for classes not seen yet.
    alpha, beta, gamma
        Eq. 6's weights. "auto" tunes them on the training data.
    k1, k2
        Neighbours of the same class, and of other classes. Past 4,096 samples they are approximate.
    whiten
        Whiten by the shrunk within-class scatter first, and scale the output to unit length.
        False is the paper's form, with orthonormal columns.
    shrinkage
        Weight of the within-class scatter's diagonal, when whitening.
    cv
        Folds for tuning: a count (contiguous runs of each class), a splitter or index pairs.
    """

    _needs_labels = True
    _parameter_constraints: ClassVar[Constraints] = {
        "n_components": [COUNT, None],
        "alpha": _WEIGHT,
        "beta": _WEIGHT,
        "gamma": _WEIGHT,
        "k1": [COUNT],
        "k2": [COUNT],
        "whiten": ["boolean"],
        "shrinkage": [Interval(Real, 0, 1, closed="right"), StrOptions({"auto"})],
        "cv": ["cv_object"],
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: Tunable = "auto",
        beta: Tunable = "auto",
        gamma: Tunable = "auto",
        k1: int = 1,
        k2: int = 1,
        whiten: bool = True,
        shrinkage: Tunable = "auto",
        cv: Any = 3,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.beta = beta
        self.gamma = gamma
        self.k1 = k1
        self.k2 = k2
        self.whiten = whiten
        self.shrinkage = shrinkage
        self.cv = cv

    def fit(self, X: ArrayLike, y: ArrayLike) -> "DFE":
        samples, numbers = self._labelled_matrix(X, y)
        self.shrinkage_: float | None = None
        if self.whiten and isinstance(self.shrinkage, str):
            self.shrinkage_ = choose_shrinkage(samples, numbers, self._folds(numbers))[0]
        elif self.whiten:
            self.shrinkage_ = float(self.shrinkage)
        given = {name: getattr(self, name) for name in Weights._fields}
        fixed = {name: value for name, value in given.items() if value != "auto"}
        tuning_folds = self._folds(numbers) if fixed != given else []
        weights = choose_weights(
            samples, numbers, tuning_folds, fixed, self.k1, self.k2, self.shrinkage_
        )
        self.alpha_, self.beta_, self.gamma_ = weights

        space = Space(samples, numbers, standardise=self.whiten)
        objective = Objective(space, self.k1, self.k2, self.shrinkage_)
        self.eigenvalues_, projection = objective.solve(weights, self.n_components)
        self.mean_ = space.mean
        self.components_ = np.ascontiguousarray(projection.T)
        self.n_components_ = self._n_features_out = len(self.components_)
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        samples = self._query_matrix(X)
        projected = ((samples - self.mean_) @ self.components_.T).astype(samples.dtype, copy=False)
        return np.asarray(normalize(projected, copy=False) if self.whiten else projected)

    def _folds(self, y: Positions) -> Folds:
        if isinstance(self.cv, int | np.integer):
            pairs = fold_pairs(folds(y, np.arange(len(y)), int(self.cv)))
        else:
            pairs = list(check_cv(self.cv, y, classifier=True).split(y[:, None], y))
        return [(train, test) for train, test in pairs if len(test) and np.ptp(y[train])]
