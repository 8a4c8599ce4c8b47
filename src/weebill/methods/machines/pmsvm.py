"""Power mean SVM (Wu, 2012; Wu and Yang, 2015): the survey's Eqs. 12 to 15.

Each feature's share of g is a quadratic in u = ln(x + 0.05), pinned by its values at three anchors.
Departures: those three values are the coefficients, with Lagrange's polynomials as explanatory
variables; a feature is kept as one byte, evenly spaced in u; and since the kernel is homogeneous,
each feature's anchors are scaled by its largest value, so inputs need not lie in [0, 1].
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from weebill.methods.blocks import row_blocks
from weebill.methods.checks import Array, Constraints, Matrix, dense
from weebill.methods.compiled import in_threads, kernel_part
from weebill.methods.kernels import POWER, power_mean
from weebill.methods.levels import feature_ceilings, require_spread
from weebill.methods.machines.classifier import DualClassifier
from weebill.methods.machines.dual import Design, routines

_OFFSET = 0.05
_ANCHORS = np.array([0.01, 0.06, 0.75])
_TOP = 255
_LEVELS_PER_LOG = float(_TOP / np.log1p(1 / _OFFSET))
_SPARSE_BELOW = 0.1  # share of non-zeros under which skipping zeros beats using vectors

_LEVEL_VALUES = _OFFSET * np.expm1(np.arange(_TOP + 1) / _LEVELS_PER_LOG)
_LOW, _MIDDLE, _HIGH = (_LEVELS_PER_LOG * np.log1p(_ANCHORS / _OFFSET)).astype(np.float32)
_LOW_WEIGHT = 1 / ((_LOW - _MIDDLE) * (_LOW - _HIGH))
_MIDDLE_WEIGHT = 1 / ((_MIDDLE - _LOW) * (_MIDDLE - _HIGH))
_HIGH_WEIGHT = 1 / ((_HIGH - _LOW) * (_HIGH - _MIDDLE))


class _DenseRows(NamedTuple):
    levels: Array
    scales: Array
    similarities: Array  # level x anchor


class _SparseRows(NamedTuple):
    starts: Array
    features: Array
    levels: Array
    scales: Array
    similarities: Array


class PmSVM(DualClassifier):
    """An SVM with the kernel sum_j ((x_j^p + z_j^p) / 2)^(1/p), on non-negative features.

    `p` = -1 is chi-squared, 0 is Hellinger's kernel and -inf is intersection.
    The paper's `C` is 0.01, for features that each range over [0, 1].
    """

    _takes_negative = False
    _parameter_constraints: ClassVar[Constraints] = {
        **DualClassifier._parameter_constraints,
        "p": [POWER],
    }

    def __init__(
        self,
        p: float = -1.0,
        *,
        C: float | None = None,
        tol: float = 0.1,
        max_iter: int = 1000,
        n_threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.p = p
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.n_threads = n_threads
        self.random_state = random_state

    def _learn_representation(self, X: Matrix) -> None:
        require_spread(X, "PmSVM")
        self.scales_ = feature_ceilings(X).astype(np.float32)
        self.similarities_ = power_mean(_LEVEL_VALUES[:, None], _ANCHORS, self.p).astype(np.float32)

    def _design(self, X: Matrix) -> Design:
        levels = self._levels(X)
        shape = (len(_ANCHORS), len(self.scales_))
        if not sparse.issparse(levels):
            whole = _DenseRows(levels, self.scales_, self.similarities_)
            return Design(_DENSE, whole, X.shape[0], shape, scratch_shape=shape)
        starts, features = levels.indptr.astype(np.int64), levels.indices.astype(np.uint32)
        rows = _SparseRows(starts, features, levels.data, self.scales_, self.similarities_)
        return Design(_SPARSE, rows, X.shape[0], shape)

    def _levels(self, X: Matrix) -> Matrix:
        """A byte per value. Their density picks the layout, whichever one X came in."""
        gains = 1 / np.maximum(self.scales_ * np.float32(_OFFSET), np.float32(1e-30))
        if sparse.issparse(X):
            levels = sparse.csr_array(
                (_quantise(X.data, gains[X.indices]), X.indices, X.indptr), X.shape
            )
            filled = int(np.count_nonzero(levels.data))
        else:
            levels = np.empty(X.shape, np.uint8)

            def fill(block: slice) -> int:
                levels[block] = _quantise(X[block], gains)
                return int(np.count_nonzero(levels[block]))

            filled = sum(in_threads(fill, row_blocks(*X.shape), self.n_threads))
        is_sparse = filled < _SPARSE_BELOW * X.shape[0] * X.shape[1]
        return sparse.csr_array(levels) if is_sparse else dense(levels)


def _quantise(values: Array, gains: Array) -> Array:
    """Values above a feature's largest in training count as that largest."""
    with np.errstate(over="ignore"):
        levels = np.multiply(values, gains, dtype=np.float32)
    levels += 1
    np.log(levels, out=levels)
    levels *= _LEVELS_PER_LOG
    levels += 0.5
    return np.asarray(np.minimum(levels, _TOP, out=levels).astype(np.uint8))


@kernel_part
def _explain(level: Any, scale: Any) -> tuple[Any, Any, Any]:
    """Lagrange's three polynomials at a level, or nothing at zero, where the kernel is zero."""
    position = np.float32(level)
    scale = scale * np.float32(level > 0)
    low, middle, high = position - _LOW, position - _MIDDLE, position - _HIGH
    return (
        scale * _LOW_WEIGHT * middle * high,
        scale * _MIDDLE_WEIGHT * low * high,
        scale * _HIGH_WEIGHT * low * middle,
    )


@kernel_part
def _evaluate_dense(
    rows: _DenseRows, sample: int, scratch: Array, coefficients: Array, problems: Array, out: Array
) -> None:
    levels, first, second, third = rows.levels[sample], scratch[0], scratch[1], scratch[2]
    for j in range(len(levels)):
        first[j], second[j], third[j] = _explain(levels[j], rows.scales[j])
    for position, problem in enumerate(problems):
        own = coefficients[problem]
        total = np.float32(0)
        for j in range(len(levels)):
            total += first[j] * own[0, j] + second[j] * own[1, j] + third[j] * own[2, j]
        out[position] = total


@kernel_part
def _add_dense(
    rows: _DenseRows,
    sample: int,
    scratch: Array,
    coefficients: Array,
    problems: Array,
    steps: Array,
) -> None:
    levels, table = rows.levels[sample], rows.similarities
    for j in range(len(levels)):
        level = levels[j]
        scratch[0, j], scratch[1, j], scratch[2, j] = (
            table[level, 0],
            table[level, 1],
            table[level, 2],
        )
    for position, problem in enumerate(problems):
        step = steps[position]
        for anchor in range(3):
            own, similarities = coefficients[problem, anchor], scratch[anchor]
            for j in range(len(levels)):
                own[j] += step * similarities[j]


@kernel_part
def _evaluate_sparse(
    rows: _SparseRows, sample: int, _: Array, coefficients: Array, problems: Array, out: Array
) -> None:
    out[: len(problems)] = 0
    for entry in range(rows.starts[sample], rows.starts[sample + 1]):
        j = rows.features[entry]
        first, second, third = _explain(rows.levels[entry], rows.scales[j])
        for position, problem in enumerate(problems):
            own = coefficients[problem]
            out[position] += first * own[0, j] + second * own[1, j] + third * own[2, j]


@kernel_part
def _add_sparse(
    rows: _SparseRows, sample: int, _: Array, coefficients: Array, problems: Array, steps: Array
) -> None:
    for entry in range(rows.starts[sample], rows.starts[sample + 1]):
        j, similarities = rows.features[entry], rows.similarities[rows.levels[entry]]
        for position, problem in enumerate(problems):
            for anchor in range(3):
                coefficients[problem, anchor, j] += steps[position] * similarities[anchor]


_DENSE = routines(_evaluate_dense, _add_dense)
_SPARSE = routines(_evaluate_sparse, _add_sparse)
