"""What the encodings of an image's local descriptors share."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.validation import check_is_fitted

from weebill.errors import DataError
from weebill.images import ImageInput
from weebill.methods.checks import COUNT, Array, Constraints, require_image_list
from weebill.methods.descriptors.local import DenseCentrist, LocalDescriptor, Patches

_FEWEST_PER_IMAGE = 50  # when there are many images, describing a sample of them is enough


class PatchEncoder(TransformerMixin, BaseEstimator):
    """Learns from at most `max_patches` descriptors. `descriptor=None` is `DenseCentrist()`."""

    descriptor: LocalDescriptor | None
    max_patches: int
    random_state: Any
    n_features_out_: int

    _parameter_constraints: ClassVar[Constraints] = {
        "descriptor": [HasMethods("describe"), None],
        "max_patches": [COUNT],
        "random_state": ["random_state"],
    }

    def fit(self, X: Sequence[ImageInput], y: Any = None) -> "PatchEncoder":
        self._validate_params()
        require_image_list(self, X)
        check_consistent_length(range(len(X)), y)
        random = check_random_state(self.random_state)
        chosen = random.permutation(len(X))[: -(-self.max_patches // _FEWEST_PER_IMAGE)]
        share = -(-self.max_patches // max(len(chosen), 1))
        samples = [
            patches.descriptors[random.permutation(len(patches.descriptors))[:share]]
            for patches in self._describe(X[position] for position in chosen)
        ]
        counts = [len(sample) for sample in samples]
        if sum(counts) < 2:
            raise DataError(
                f"{len(X)} images gave {sum(counts)} local descriptors, and a codebook needs at "
                "least 2: add images, or use a dense descriptor"
            )
        labels = None if y is None else np.repeat(np.asarray(y)[chosen], counts)[: self.max_patches]
        self._learn(np.concatenate(samples)[: self.max_patches], labels)
        return self

    def transform(self, X: Iterable[ImageInput]) -> Array:
        """An image with no local descriptors gives zeros."""
        check_is_fitted(self)
        nothing = np.zeros(self.n_features_out_, np.float32)
        rows = [
            self._encode(patches) if len(patches.positions) else nothing
            for patches in self._describe(X)
        ]
        return np.array(rows, np.float32).reshape(-1, self.n_features_out_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _describe(self, images: Iterable[ImageInput]) -> Iterable[Patches]:
        return (self.descriptor or DenseCentrist()).describe(images)

    def _learn(self, descriptors: Array, labels: Array | None) -> None:
        """Sets `n_features_out_`."""
        raise NotImplementedError

    def _encode(self, patches: Patches) -> Array:
        raise NotImplementedError
