"""Exact kernels: scikit-learn's, and the additive ones that it lacks."""

from collections.abc import Callable
from numbers import Real
from typing import TypeAlias

import numpy as np
from sklearn.metrics.pairwise import check_pairwise_arrays, pairwise_kernels
from sklearn.utils._param_validation import Interval, StrOptions

from weebill.errors import DataError
from weebill.methods.blocks import row_blocks
from weebill.methods.checks import Array, Matrix, dense, require_non_negative
from weebill.methods.compiled import aligned, in_threads, kernel
from weebill.methods.levels import are_freaks

# A name, or a function from two matrices to the matrix of their rows' kernel values.
Kernel: TypeAlias = str | Callable[[Matrix, Matrix], Array]

POWERS = {"hellinger": 0.0, "chi2": -1.0, "intersection": -np.inf}
KERNELS = [StrOptions({*POWERS, "rbf", "laplacian", "linear"}), callable]
POWER = Interval(Real, -np.inf, 0, closed="both")


def power_mean(x: Array, z: Array, p: float) -> Array:
    """((x^p + z^p) / 2)^(1/p) elementwise, for p <= 0, with its limits at p = 0 and at zeros."""
    if p == 0:
        return np.asarray(np.sqrt(x * z))
    low, high = np.minimum(x, z), np.maximum(x, z)
    # On the ratio, which is at most 1, no power overflows.
    ratio = low / np.where(high > 0, high, 1)
    return np.asarray(low * ((1 + ratio**-p) / 2) ** (1 / p))


def power_mean_kernel(
    X: Matrix, Y: Matrix = None, p: float = -1.0, n_threads: int | None = None
) -> Array:
    """Power means summed over the features: p = -1 is chi-squared, and -inf is intersection."""
    if not p <= 0:
        raise DataError(f"got p={p}, but a power mean is a kernel only up to 0: give 0 or less")
    X, Y = check_pairwise_arrays(X, Y)
    symmetric = Y is X
    Y = aligned(dense(Y))
    for matrix in (X, Y):
        require_non_negative(matrix, "power_mean_kernel")
    if p == 0:
        return np.asarray(np.sqrt(X) @ np.sqrt(Y).T)
    values = np.empty((X.shape[0], len(Y)), X.dtype)

    def fill(block: slice) -> None:
        rows, out = aligned(dense(X[block])), values[block]
        columns = Y[: block.stop] if symmetric else Y
        if p == -np.inf:
            _intersection(rows, columns, out)
        elif p == -1:
            _chi_squared(rows, columns, np.finfo(X.dtype).tiny, out)
        else:
            out[:, : len(columns)] = [power_mean(row, columns, p).sum(axis=1) for row in rows]
        if symmetric:
            values[: block.start, block] = out[:, : block.start].T

    # A block of X stays in the first-level cache while Y streams past it.
    in_threads(fill, row_blocks(*X.shape, cells=1 << 13), n_threads)
    return values


def kernel_matrix(X: Matrix, Y: Matrix, name: Kernel, gamma: float) -> Array:
    if callable(name):
        return np.asarray(name(X, Y))
    if name in POWERS:
        return power_mean_kernel(X, Y, POWERS[name])
    return np.asarray(pairwise_kernels(X, Y, name, filter_params=True, gamma=gamma))


def default_gamma(X: Matrix, name: Kernel) -> float:
    """One over the typical distance that the kernel takes the exponential of."""
    sample = dense(X[:: max(1, X.shape[0] // 256)]).astype(np.float64)
    sample = sample[~are_freaks(np.abs(sample - np.median(sample, axis=0)).sum(axis=1))]
    offsets = np.abs(sample - sample.mean(axis=0))
    distance = 2 * (offsets if name == "laplacian" else offsets**2).sum(axis=1).mean()
    return float(1 / distance) if distance > 0 else 1.0


@kernel
def _intersection(X: Array, Y: Array, out: Array) -> None:
    for column in range(len(Y)):
        for row in range(len(X)):
            total = out.dtype.type(0)
            for feature in range(X.shape[1]):
                x, z = X[row, feature], Y[column, feature]
                total += x if x < z else z
            out[row, column] = total


@kernel
def _chi_squared(X: Array, Y: Array, tiny: float, out: Array) -> None:
    for column in range(len(Y)):
        for row in range(len(X)):
            total = out.dtype.type(0)
            for feature in range(X.shape[1]):
                x, z = X[row, feature], Y[column, feature]
                both = x + z
                total += x * z / (both if both > tiny else tiny)
            out[row, column] = 2 * total
