"""From what callers hand over to the model's input, within the memory that is left."""

import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext

import numpy as np

from weebill.device.governor import Governor, State
from weebill.images import ImageInput
from weebill.images.picture import TooLargeError
from weebill.model.arrays import Bytes

# Any number of threads may decode with this much each, however little is spare. It is enough for a
# baseline JPEG of 48 megapixels, at the reduced scale that is all a model needs.
SMALL_DECODING = 4_000_000
_SHARERS = 16


class Intake:
    def __init__(self, governor: Governor, bgr: bool) -> None:
        self._governor, self._bgr = governor, bgr
        self._large_decoding = threading.Lock()

    def pixels(self, state: State, image: ImageInput) -> Bytes:
        preprocess = state.tier.manifest.preprocess
        if isinstance(image, np.ndarray):
            pixels = preprocess.apply(image)
            return _swapped(pixels) if self._bgr else pixels
        return self._decoded(state, preprocess.apply, image)

    def boxes(self, state: State, image: ImageInput, boxes: Iterable[Iterable[float]]) -> Bytes:
        preprocess = state.tier.manifest.preprocess
        if isinstance(image, np.ndarray):
            pixels = preprocess.apply_boxes(image, boxes)
            return _swapped(pixels) if self._bgr else pixels
        return self._decoded(state, preprocess.apply_boxes, image, list(boxes))

    def _decoded(self, state: State, decode: Callable[..., Bytes], *arguments: object) -> Bytes:
        """Files that need much of the spare memory take turns, so that threads can't add up."""
        least = min(SMALL_DECODING, self._governor.limits.max_memory)
        try:
            return decode(*arguments, max_memory=int(least))
        except TooLargeError as error:
            spare = self._governor.spare_bytes(state)
            if spare <= least:
                raise
            needs_turn = error.needed > spare / _SHARERS
        with self._large_decoding if needs_turn else nullcontext():
            return decode(*arguments, max_memory=int(spare))


def _swapped(pixels: Bytes) -> Bytes:
    """After resizing, where pixels are few; and by planes, which beats a reversed view's copy."""
    swapped = pixels.copy()
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped
