"""Fast sparse approximation of the least-squares SVM (Jiao, Bo and Wang, 2007).

The full machine solves (K + 1 + I / C) beta = y. This one grows a support set greedily, and solves
that system on the set alone, by extending a Cholesky factor. Departures: all classes share one
support set, the intercept is the constant 1 in the kernel, and K is scaled to a typical diagonal
of 1, so that the features' unit doesn't matter. And the set grows in rounds, so that the work is
in matrix products: each finds the residuals once, and goes on greedily among the largest.
"""

import warnings
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import linalg
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from weebill.methods.blocks import row_blocks
from weebill.methods.checks import COUNT, POSITIVE, Array, Constraints, Matrix
from weebill.methods.kernels import KERNELS, Kernel, default_gamma, kernel_matrix
from weebill.methods.machines.classifier import ScoreClassifier

_LEAST_RIDGE = 1000  # roundings of a kernel value; with less, the system may be indefinite
_ROUND_SIZES = (8, 512)  # within these, a round may double the support


class SparseLSSVM(ScoreClassifier):
    """Adds the sample with the largest residual, until none outside the support exceeds `tol`.

    The probabilistic speed-up looks at `n_candidates` random samples for each one that it adds: of
    146, the best is among the top 2% with probability 0.95. None looks at every sample. Departure:
    once too few candidates exceed `tol`, all samples are checked, or a rare class might be missed.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "kernel": KERNELS,
        "gamma": [POSITIVE, None],
        "C": [POSITIVE],
        "tol": [Interval(Real, 0, 1, closed="left")],
        "n_candidates": [COUNT, None],
        "max_support": [COUNT],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        kernel: Kernel = "rbf",
        *,
        gamma: float | None = None,
        C: float = 10.0,
        tol: float = 0.5,
        n_candidates: int | None = 146,
        max_support: int = 5000,
        random_state: Any = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.C = C
        self.tol = tol
        self.n_candidates = n_candidates
        self.max_support = max_support
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any) -> "SparseLSSVM":
        X, labels = self._labelled_matrix(X, y)
        self.gamma_ = self.gamma or default_gamma(X, self.kernel)
        sample = X[:: max(1, X.shape[0] // 64)]
        own = kernel_matrix(sample, sample, self.kernel, self.gamma_).diagonal()
        self.kernel_unit_ = float(np.median(own[own > 0])) if (own > 0).any() else 1.0
        signs = np.where(labels[:, None] == self._targets(), 1.0, -1.0)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            self.support_, self.dual_coef_ = self._grow(X, signs)
        self.support_vectors_ = X[self.support_]
        return self

    def _kernel(self, X: Matrix, Y: Matrix) -> Array:
        values = kernel_matrix(X, Y, self.kernel, self.gamma_).astype(np.float64)
        return values / self.kernel_unit_ + 1

    def _scores(self, X: Matrix) -> Array:
        return self._expand(X, self.support_vectors_, self.dual_coef_)

    def _expand(self, X: Matrix, vectors: Matrix, beta: Array) -> Array:
        if not len(beta):
            return np.zeros((X.shape[0], beta.shape[1]))
        blocks = row_blocks(X.shape[0], len(beta), cells=1 << 22)
        return np.concatenate([self._kernel(X[block], vectors) @ beta for block in blocks])

    def _grow(self, X: Matrix, signs: Array) -> tuple[Array, Array]:
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        system, candidates_each = _System(signs.shape[1]), self.n_candidates
        support, beta = np.empty(0, np.intp), np.empty((0, signs.shape[1]))
        while len(unused := np.setdiff1d(np.arange(len(signs)), support, assume_unique=True)):
            wanted = int(np.clip(len(support), *_ROUND_SIZES))
            candidates = unused
            if candidates_each and candidates_each * wanted < len(unused):
                candidates = random.choice(unused, candidates_each * wanted, replace=False)
            residuals = signs[candidates] - self._expand(X[candidates], X[support], beta)
            worst = np.abs(residuals).max(axis=1)
            beyond = int((worst > self.tol).sum())
            if beyond < wanted and len(candidates) < len(unused):
                candidates_each = None
                continue
            if not beyond:
                break
            if len(support) == self.max_support:
                warnings.warn(
                    f"SparseLSSVM stopped at {len(support)} support vectors with a residual of "
                    f"{worst.max():.3g}, above tol={self.tol}: raise max_support or tol",
                    ConvergenceWarning,
                    stacklevel=3,
                )
                break
            shortlist = np.argsort(-worst, kind="stable")[: min(2 * wanted, beyond)]
            rows = candidates[shortlist]
            similarities = self._kernel(X[rows], X[np.concatenate([support, rows])])
            across, among = np.hsplit(similarities, [len(support)])
            ridges = np.maximum(1 / self.C, _LEAST_RIDGE * np.finfo(X.dtype).eps * among.diagonal())
            most = min(wanted, self.max_support - len(support))
            added = system.extend(across, among, ridges, residuals[shortlist], self.tol, most)
            support, beta = np.concatenate([support, rows[added]]), system.solve()
        return support, beta


class _System:
    """The support's equations, as L L' beta = y with L a Cholesky factor that grows."""

    def __init__(self, classes: int) -> None:
        self._factor = np.empty((0, 0))
        self._steps = np.empty((0, classes))  # L' beta

    def extend(
        self, across: Array, among: Array, ridges: Array, residuals: Array, tol: float, most: int
    ) -> list[int]:
        """Add up to `most` of a shortlist, each time the one with the largest residual by then.

        `across` is its kernel with the support, and `among` with itself. Gives those added.
        """
        earlier = linalg.solve_triangular(self._factor, across.T, lower=True, check_finite=False).T
        among = among - earlier @ earlier.T
        columns, steps = np.zeros((most, len(among))), np.empty((most, residuals.shape[1]))
        added: list[int] = []
        for count in range(most):
            residuals[added] = 0
            worst = np.abs(residuals).max(axis=1)
            if worst[best := int(worst.argmax())] <= tol:
                break
            column = among[best] - columns[:count, best] @ columns[:count]
            pivot = np.sqrt(max(column[best], 0) + ridges[best])
            columns[count], steps[count] = column / pivot, residuals[best] / pivot
            columns[count, added], columns[count, best] = 0, pivot
            residuals -= np.outer(columns[count], steps[count])
            added.append(best)
        self._factor = np.pad(self._factor, (0, len(added)))
        self._factor[-len(added) :] = np.hstack([earlier[added], columns[: len(added), added].T])
        self._steps = np.vstack([self._steps, steps[: len(added)]])
        return added

    def solve(self) -> Array:
        return np.asarray(linalg.solve_triangular(self._factor.T, self._steps, check_finite=False))
