"""The recognizer that programs hold."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from weebill.device.addresses import is_url as is_url
from weebill.device.governor import Governor, Settings, State
from weebill.device.intake import Intake
from weebill.device.limits import Limits
from weebill.device.memory import FreeMemory
from weebill.errors import DataError, ImageError
from weebill.images import ImageInput, parallel_map, usable_cores
from weebill.images.collection import composed
from weebill.model.arrays import Bytes, Floats
from weebill.model.codes import Code
from weebill.model.file import AnyPath, Model, open_model
from weebill.model.matching import TOP, Answer, answer
from weebill.model.sessions import CPU, Provider, batch_size, usable_threads
from weebill.model.tiers import Outcome
from weebill.progress import SILENT, Progress
from weebill.units import Amount, parse_seconds

R = TypeVar("R", bound="Recognizer")
_STRANGERS_NAMED = 10


@dataclass(slots=True)
class Request:
    classes: frozenset[str] | None
    top: int
    started: float  # by perf_counter


@dataclass(slots=True)
class _Kept:
    pixels: Bytes | ImageError


class Recognizer:
    """Answers from the largest tier that fits now. Any number of threads may share it.

    docs/device.md explains each option.
    """

    _is_local = True

    def __init__(
        self,
        model: Model,
        *,
        tier: int | None = None,
        early_exit: bool = True,
        bgr: bool = False,
        max_memory: Amount | None = None,
        max_latency: Amount | None = None,
        max_uplink: Amount | None = None,
        threads: int = 1,
        providers: Sequence[Provider] = CPU,
        free_memory: Callable[[], int] | None = None,
        check_every: Amount = 0.25,
        progress: Progress = SILENT,
    ) -> None:
        self.early_exit, self._progress = early_exit, progress
        # As given and as read: a program sends the same one with frame after frame.
        self._last_shortlist: tuple[frozenset[str], frozenset[str]] = frozenset(), frozenset()
        self._strangers: set[str] = set()
        self._threads = usable_threads(threads)
        limits = Limits().changed(
            max_memory=max_memory, max_latency=max_latency, max_uplink=max_uplink
        )
        watching = free_memory or FreeMemory(), parse_seconds(check_every), progress
        settings = Settings(tier, self._threads, providers, *watching)
        self._governor = self._governed(model, limits, settings)
        self._intake = Intake(self._governor, bgr)

    @property
    def model(self) -> Model:
        return self._governor.state.model

    @property
    def classes(self) -> tuple[str, ...]:
        return self._governor.state.rules.classes.names

    @property
    def tier(self) -> int:
        return self._governor.state.tier.number

    @property
    def shortage(self) -> str | None:
        """While not even the smallest tier fits, why. It goes on answering meanwhile."""
        return self._governor.shortage

    def set_limits(self, **limits: Amount | None) -> int:
        """Change `max_memory`, `max_latency` or `max_uplink` (None lifts one), and give the tier.

        Limits that not even tier 0 meets raise BudgetError, and the old ones stay.
        """
        self._governor.set_limits(**limits)
        return self.tier

    def predict(
        self, image: ImageInput, *, classes: Iterable[str] | None = None, top: int = TOP
    ) -> Answer:
        """`image` is a path, a file's bytes, a PIL image or an RGB array."""
        state = self._governor.state
        if classes is None and top > 0 and self._is_local and not self._governor.is_timing:
            # Nothing to keep track of, and each call that is spared counts beside a small network.
            frame = self._intake.pixels(state, image)[None]
            return state.tier.outcome(frame, state.rules, self.early_exit, top, None)[0]
        request = self._request(classes, top)
        return self._answers(state, [self._intake.pixels(state, image)[None]], request)[0]

    def predict_boxes(
        self,
        image: ImageInput,
        boxes: Iterable[Iterable[float]],
        *,
        classes: Iterable[str] | None = None,
        top: int = TOP,
    ) -> list[Answer]:
        """`boxes` is N x 4: left, top, right and bottom, in pixels of the upright image."""
        request, state = self._request(classes, top), self._governor.state
        pixels, step = self._intake.boxes(state, image, boxes), self._batching(state)[0]
        batches = [pixels[start : start + step] for start in range(0, len(pixels), step)]
        return self._answers(state, batches, request)

    def predict_many(
        self, images: Iterable[ImageInput], *, classes: Iterable[str] | None = None, top: int = TOP
    ) -> Iterator[Answer | ImageError]:
        """In order, in batches, on all cores and in flat memory. A bad image gives its error."""
        _check_several(images)
        size, room = self._batching(self._governor.state)
        in_parallel = self._threads == 1 and room >= usable_cores()
        lasting = (
            iter(images) if isinstance(images, Sequence | np.ndarray) else map(self._kept, images)
        )
        batches = iter(lambda: list(islice(lasting, size)), [])
        answer_batch = partial(self._answer_batch, self._request(classes, top))
        results = parallel_map(answer_batch, batches) if in_parallel else map(answer_batch, batches)
        return chain.from_iterable(results)

    def encode(self, image: ImageInput) -> bytes:
        """The current tier's code, behind five bytes that name the model and the exit."""
        state = self._governor.state
        embeddings = self._embeddings(state, self._intake.pixels(state, image)[None])
        return self._codes(state, embeddings)[0].to_bytes()

    def match(self, code: bytes, *, classes: Iterable[str] | None = None, top: int = TOP) -> Answer:
        """The answer to what `encode` gave, here or on any device with this model."""
        return self._match(self._governor.state, Code.from_bytes(code), self._request(classes, top))

    def close(self) -> None:
        self._governor.close()

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, classes: Iterable[str] | None, top: int) -> Request:
        if classes is not None:
            given = frozenset([classes] if isinstance(classes, str) else classes)
            last_given, classes = self._last_shortlist
            if given != last_given:
                classes = frozenset(composed(str(label)) for label in given)  # as fitting does
                self._last_shortlist = given, classes
                self._warn_of_strangers(classes)
        return Request(classes, top, perf_counter())

    def _warn_of_strangers(self, shortlist: frozenset[str]) -> None:
        if strangers := shortlist.difference(self.classes, self._strangers):
            self._strangers |= strangers
            names = ", ".join(sorted(map(repr, strangers))[:_STRANGERS_NAMED])
            self._progress.warn(f"left out of shortlists until enrolled: {names}")

    def _governed(self, model: Model, limits: Limits, settings: Settings) -> Governor:
        return Governor(model, limits, settings)

    def _answers(self, state: State, batches: list[Bytes], request: Request) -> list[Answer]:
        return [given for batch in batches for given, _ in self._outcomes(state, batch, request)]

    def _outcomes(self, state: State, pixels: Bytes, request: Request) -> list[Outcome]:
        start = perf_counter()
        excluded, top = state.rules.shortlist(request.classes, request.top)
        outcomes = state.tier.outcomes(pixels, state.rules, self.early_exit, top, excluded)
        if self._governor.is_timing:
            self._governor.note(
                state, [given.tier for given, _ in outcomes], perf_counter() - start
            )
        return outcomes

    def _embeddings(self, state: State, pixels: Bytes) -> Floats:
        start = perf_counter()
        embeddings = state.tier.embedding(pixels)
        if self._governor.is_timing:
            self._governor.note(state, [state.tier.number] * len(pixels), perf_counter() - start)
        return embeddings

    def _codes(self, state: State, embeddings: Floats) -> list[Code]:
        manifest = state.tier.manifest
        tier = manifest.tiers[state.tier.number]
        length = int(min(tier.code_bytes, self._governor.limits.max_uplink))
        rows = manifest.exits[tier.exit].quantizer.encode(embeddings, length)
        return [Code(manifest.tag, tier.exit, bits.tobytes()) for bits in rows]

    def _match(self, state: State, code: Code, request: Request) -> Answer:
        rules = state.rules
        rules.manifest.check_code(code)
        quantizer = rules.manifest.exits[code.exit].quantizer
        decoded = quantizer.decode(np.frombuffer(code.bits, np.uint8))
        excluded, top = rules.shortlist(request.classes, request.top)
        verdict = rules.judge_codes(code.exit, len(code.bits), decoded, None, excluded)
        tier = rules.tier_of_code(code.exit, len(code.bits))
        return answer(verdict, rules.classes.names, tier, top)

    def _batching(self, state: State) -> tuple[int, int]:
        """The size of a batch, and how many there is memory for. An image may cost a tier's."""
        preprocess = state.tier.manifest.preprocess
        images = 1 + int(max(0, self._governor.spare_bytes(state))) // (
            state.cost.memory_bytes or 1
        )
        size = min(images, batch_size(preprocess.width, preprocess.height))
        return size, images // size

    def _kept(self, image: ImageInput) -> "ImageInput | _Kept":
        """A generator may reuse its buffer or close its file, so what it yields is read at once."""
        if isinstance(image, (str, os.PathLike)):
            return image
        pixels = self._read(image, self._governor.state)
        return _Kept(pixels if isinstance(pixels, ImageError) else pixels.copy())

    def _read(self, image: "ImageInput | _Kept", state: State) -> Bytes | ImageError:
        if isinstance(image, _Kept):
            kept, preprocess = image.pixels, state.tier.manifest.preprocess  # which may be new
            return kept if isinstance(kept, ImageError) else preprocess.apply(kept)
        try:
            return self._intake.pixels(state, image)
        except ImageError as error:
            return ImageError(*error.args)  # its traceback would keep the tier in memory

    def _answer_batch(
        self, request: Request, images: "list[ImageInput | _Kept]"
    ) -> list[Answer | ImageError]:
        state = self._governor.state
        results = [self._read(image, state) for image in images]
        good = [pixels for pixels in results if not isinstance(pixels, ImageError)]
        request = Request(request.classes, request.top, perf_counter())
        given = iter(self._answers(state, [np.array(good)] if good else [], request))
        return [result if isinstance(result, ImageError) else next(given) for result in results]


def _check_several(images: object) -> None:
    """The rows of one array, or the letters of a path, would each pass for an image."""
    is_text = isinstance(images, str | bytes | bytearray | os.PathLike)
    if is_text or not isinstance(images, Iterable) or getattr(images, "ndim", 4) < 4:
        shape = f" of shape {images.shape}" if hasattr(images, "shape") else ""
        raise DataError(
            f"predict_many was given one {type(images).__name__}{shape}; give a list of images or "
            "an N x H x W x 3 array, or call predict"
        )


def load(model: AnyPath, **options: Any) -> Recognizer:
    """Open a model file. The options are `Recognizer`'s."""
    if is_url(model):
        raise DataError("load takes a model file; give a server's address to weebill.connect")
    return Recognizer(open_model(model), **options)
