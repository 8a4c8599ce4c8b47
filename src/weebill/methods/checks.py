"""Input checks and scikit-learn tags that the estimators share."""

import os
from importlib import import_module
from numbers import Integral, Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from weebill.errors import DataError, require_extra

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # an array, or SciPy's CSR where the estimator takes sparse input
Constraints: TypeAlias = dict[str, list[Any]]

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")


class Estimator(BaseEstimator):
    """Checks parameters and feature matrices, and tells scikit-learn what it accepts."""

    _takes_sparse: ClassVar[bool] = False
    _takes_negative: ClassVar[bool] = True
    _needs_labels: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.positive_only = not self._takes_negative
        tags.target_tags.required |= self._needs_labels
        if tags.transformer_tags is not None:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _training_matrix(self, X: Matrix) -> Matrix:
        self._validate_params()
        return self._canonical(validate_data(self, X, **self._formats()))

    def _labelled_matrix(self, X: Matrix, y: Any) -> tuple[Matrix, Array]:
        """Set `classes_`, and give each sample's position in it."""
        self._validate_params()
        X, y = validate_data(self, X, y, **self._formats())
        self.classes_, labels = number_classes(self, y)
        return self._canonical(X), labels

    def _query_matrix(self, X: Matrix) -> Matrix:
        check_is_fitted(self)
        return self._canonical(validate_data(self, X, reset=False, **self._formats()))

    def _formats(self) -> dict[str, Any]:
        return {"dtype": [np.float64, np.float32], "accept_sparse": self._takes_sparse and "csr"}

    def _canonical(self, X: Matrix) -> Matrix:
        if sparse.issparse(X):
            X = sparse.csr_array(X)
            if not X.has_canonical_format:  # entries that repeat a position mean their sum
                X = X.copy()
                X.sum_duplicates()
        if not self._takes_negative:
            require_non_negative(X, type(self).__name__)
        return X


def require_non_negative(X: Matrix, receiver: str) -> None:
    if (lowest := X.min()) < 0:
        raise DataError(
            f"Negative values in data passed to {receiver}: the lowest is {lowest:g}, and an "
            "additive kernel takes only values from 0 up. Put MinMaxScaler(clip=True) before it"
        )


def number_classes(estimator: BaseEstimator, y: Any) -> tuple[Array, Array]:
    """The sorted classes, and each label's position among them."""
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    require_classes(estimator, classes)
    return classes, labels


def require_classes(estimator: BaseEstimator, classes: Array) -> None:
    if len(classes) < 2:
        raise DataError(
            f"{type(estimator).__name__} received one class, {classes.tolist()[0]!r}, and needs at "
            "least two: add samples of another class"
        )


def require_image_list(estimator: BaseEstimator, X: object) -> None:
    """One image on its own would be read row by row, as that many images."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    is_pixels = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if is_pixels or isinstance(X, str | bytes | os.PathLike | Image.Image):
        received = f"an array of shape {shape}" if is_pixels else f"one {type(X).__name__}"
        raise DataError(
            f"{type(estimator).__name__} received {received}, and takes a list of images: pass "
            "[image], or weebill.load_images(folder).images"
        )


def dense(X: Matrix) -> Array:
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def opencv() -> Any:
    require_extra("opencv", "cv2")
    return import_module("cv2")
