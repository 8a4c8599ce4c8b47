"""Feature selection on signs. A code holds one bit of each of the 8 `code_bytes` best features."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import xlogy
from sklearn.utils import assert_all_finite
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from weebill.methods.blocks import row_blocks
from weebill.methods.checks import (
    COUNT,
    Array,
    Constraints,
    Matrix,
    dense,
    number_classes,
    require_classes,
)
from weebill.methods.codes.compressor import BinaryCompressor
from weebill.methods.compiled import in_threads, kernel, thread_count

_SAMPLED_CELLS = 1 << 22


class BitSelection(BinaryCompressor):
    """A bit is 1 above `threshold`: "auto" is 0 if most features take both signs, and otherwise
    each feature's mean over a sample of rows.

    `selected_` lists features, best first. `scores_` is each bit's information, in nats.
    """

    _takes_sparse = True
    _needs_labels = True
    _parameter_constraints: ClassVar[Constraints] = {
        **BinaryCompressor._parameter_constraints,
        "threshold": [Real, StrOptions({"auto"})],
        "n_threads": [COUNT, None],
    }

    def __init__(
        self, code_bytes: int = 16, *, threshold: float | str = "auto", n_threads: int | None = None
    ) -> None:
        self.code_bytes = code_bytes
        self.threshold = threshold
        self.n_threads = n_threads

    def fit(self, X: Matrix, y: Any) -> "BitSelection":
        X, y = self._read(X, y, first=True)
        number_classes(self, y)
        self._tally(X, y, first=True)
        self._keep(self._choose(X, y))
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return np.asarray(_check_feature_names_in(self, input_features)[self.selected_])

    def _read(self, X: Matrix, y: Any, first: bool) -> tuple[Matrix, Array]:
        """Neither converts nor scans a numeric array, which may be larger than memory."""
        self._validate_params()
        X, y = validate_data(self, X, y, reset=first, accept_sparse="csr", ensure_all_finite=False)
        return X, y

    def _tally(self, X: Matrix, y: Array, first: bool) -> None:
        thresholds = self._thresholds(X) if first else self.thresholds_
        classes = np.unique(y) if first else np.union1d(self.classes_, y)
        labels = np.searchsorted(classes, y)
        blocks, threads = row_blocks(*X.shape), thread_count(self.n_threads)

        def count(stripe: list[slice]) -> Array:
            ones = np.zeros((len(classes), X.shape[1]), np.uint32)
            for rows in stripe:
                block = np.ascontiguousarray(dense(X[rows]), thresholds.dtype)
                if not _count_ones(block, labels[rows], thresholds, ones):
                    assert_all_finite(block, input_name="X")
            return ones

        stripes = [blocks[start::threads] for start in range(min(threads, len(blocks)))]
        ones = np.stack(in_threads(count, stripes, threads)).sum(axis=0, dtype=np.int64)
        sizes = np.bincount(labels, minlength=len(classes))
        if not first:
            earlier = np.searchsorted(classes, self.classes_)
            ones[earlier] += self.ones_
            sizes[earlier] += self.class_sizes_
        self.thresholds_: Array = thresholds
        self.classes_: Array = classes
        self.ones_: Array = ones
        self.class_sizes_: Array = sizes
        self.scores_ = information(np.stack([ones, sizes[:, None] - ones]))

    def _thresholds(self, X: Matrix) -> Array:
        sample = X[:: max(1, X.shape[0] * X.shape[1] // _SAMPLED_CELLS)]
        dtype = np.result_type(X.dtype, np.float32)
        if self.threshold != "auto":
            return np.full(X.shape[1], self.threshold, dtype)
        assert_all_finite(sample, input_name="X")
        negative, positive = dense(sample.min(axis=0)) < 0, dense(sample.max(axis=0)) > 0
        if (negative & positive).sum() > (negative | positive).sum() / 2:
            return np.zeros(X.shape[1], dtype)
        return np.asarray(sample.sum(axis=0, dtype=np.float64) / sample.shape[0], dtype).ravel()

    def _choose(self, X: Matrix, y: Array) -> Array:
        raise NotImplementedError

    def _keep(self, selected: Array) -> None:
        self.selected_ = selected
        self._set_bits(len(selected))

    def _bits(self, X: Matrix) -> Array:
        require_classes(self, self.classes_)
        return np.asarray(dense(X[:, self.selected_]) > self.thresholds_[self.selected_])


class MISelection(BitSelection):
    """The bits that each tell most about the label (Zhang, Wu and Cai, 2014; the survey's Eq. 24).

    It reads the data once, a block at a time: pass `fit` a memory map, or call `partial_fit`.
    """

    def partial_fit(self, X: Matrix, y: Any) -> "MISelection":
        """Add a batch, which may bring new classes. The first one sets an "auto" threshold."""
        first = not hasattr(self, "classes_")
        X, y = self._read(X, y, first)
        check_classification_targets(y)
        self._tally(X, y, first)
        self._keep(self._choose(X, y))
        return self

    def _choose(self, X: Matrix, y: Array) -> Array:
        return np.argsort(-self.scores_, kind="stable")[: 8 * self.code_bytes]


def information(counts: Array) -> Array:
    """The mutual information between the first two axes of a table of counts, for each column."""

    def weigh(table: Array) -> Array:
        return np.asarray(xlogy(table, table).reshape(-1, counts.shape[-1]).sum(axis=0))

    total = counts.sum(axis=(0, 1))
    surplus = weigh(counts) + weigh(total) - weigh(counts.sum(axis=0)) - weigh(counts.sum(axis=1))
    return np.asarray(np.maximum(surplus / total, 0))


@kernel
def _count_ones(X: Array, labels: Array, thresholds: Array, ones: Array) -> bool:
    """False if a value isn't finite."""
    finite = True
    for sample, label in enumerate(labels):
        row, counts = X[sample], ones[label]
        for j in range(len(row)):
            counts[j] += row[j] > thresholds[j]
            finite &= abs(row[j]) < np.inf
    return finite
