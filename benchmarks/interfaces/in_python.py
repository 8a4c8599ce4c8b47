"""Through Python: one call at a time, and whole folders."""

from functools import partial
from statistics import median
from time import perf_counter
from unittest.mock import patch

import numpy as np

import weebill
from benchmarks.interfaces import plain
from benchmarks.interfaces.inputs import (
    FRAME,
    GAINED,
    GRADIENTS,
    GRADIENTS_1000,
    LARGE,
    PRETRAINED,
    PRETRAINED_1000,
    SMALL,
    TINY,
    WEBCAM,
    Inputs,
    Model,
    Size,
    describe,
    photo,
)
from benchmarks.interfaces.plain_server import Prototypes
from benchmarks.interfaces.timing import FLOOR, HALF, PEER, Table, each, once, shown
from weebill.device.examples import merge
from weebill.images import find_images
from weebill.model.description import describe as inspect
from weebill.model.sessions import onnxruntime

MODELS = GRADIENTS, GRADIENTS_1000, PRETRAINED, PRETRAINED_1000
_MOST_ADDED = 30e-6
_BOXES = 20
_DRAFT = "Pillow's `draft` + ONNX Runtime"


def overhead(inputs: Inputs, table: Table) -> None:
    """What `predict` adds to its ONNX Runtime calls, with early exit off."""
    for model in MODELS if inputs.quick else (TINY, *MODELS):
        if table.wants(model):
            with weebill.load(inputs.model(model), early_exit=False) as recognizer:
                frames, exits = _frames(recognizer, model), recognizer.model.manifest.exits
                whole, added = _timed_frames(recognizer, frames * (10 if inputs.quick else 50))
            shapes = {"Input": len(frames[0]), "Stages": len(exits)}
            shapes |= {"Projection": f"{exits[-1].columns} x {exits[-1].features}"}
            times = {"`predict`": shown(whole), "Outside ONNX Runtime": shown(added)}
            table.row({"Model": model} | shapes | times, shown(_MOST_ADDED), added < _MOST_ADDED)


def _timed_frames(recognizer: weebill.Recognizer, frames: list) -> tuple[float, float]:
    """Medians, by the wall clock: the processor's takes too long to read."""
    run, inside, wholes, added = onnxruntime.InferenceSession.run, [], [], []

    def timed_run(*arguments):
        started = perf_counter()
        results = run(*arguments)
        inside.append(perf_counter() - started)
        return results

    with patch.object(onnxruntime.InferenceSession, "run", timed_run):
        for frame in frames:
            inside.clear()
            started = perf_counter()
            recognizer.predict(frame)
            wholes.append(perf_counter() - started)
            added.append(wholes[-1] - sum(inside))
    return median(wholes), median(added)


def _frames(recognizer: weebill.Recognizer, model: Model) -> list[np.ndarray]:
    size = recognizer.model.manifest.preprocess
    return [photo(n % model.classes, 10**6 + n, (size.width, size.height)) for n in range(20)]


def calls(inputs: Inputs, table: Table) -> None:
    for model in MODELS:
        with weebill.load(inputs.model(model), early_exit=False) as recognizer:
            _frames_and_codes(inputs, table, model, recognizer)
            if model.classes == 3:
                _images(inputs, table, model, recognizer)
        if model is not PRETRAINED_1000:
            _files(inputs, table, model)


def _frames_and_codes(
    inputs: Inputs, table: Table, model: Model, recognizer: weebill.Recognizer
) -> None:
    network, frames = plain.Network(inputs.exported(model)), _frames(recognizer, model)
    bare = "a bare ONNX Runtime call", FLOOR, each(network.run, [frame[None] for frame in frames])
    table.compare(
        "predict, a frame of the input size", model, each(recognizer.predict, frames), bare
    )
    table.compare("encode, that frame", model, each(recognizer.encode, frames), bare)
    columns = recognizer.model.manifest.exits[-1].columns
    embeddings = [np.ones(columns, np.float32).tobytes()] * len(frames)
    faiss = (
        "Faiss, a whole embedding",
        PEER,
        each(Prototypes(network.labels, columns).match, embeddings),
    )
    codes = list(map(recognizer.encode, frames))
    table.compare("match", model, each(recognizer.match, codes), faiss)


def _peers(inputs: Inputs, model: Model) -> dict[str, plain.Pillow | plain.OpenCV]:
    exported = inputs.exported(model)
    return {
        _DRAFT: plain.Pillow(exported, draft=True),
        "OpenCV + ONNX Runtime": plain.OpenCV(exported),
    }


def _images(inputs: Inputs, table: Table, model: Model, recognizer: weebill.Recognizer) -> None:
    peers = _peers(inputs, model)
    sources = {f"a {describe(s)} JPEG": str(inputs.file(s)) for s in (SMALL, WEBCAM, LARGE)}
    sources |= {f"a {describe(size)} array": photo(0, 0, size) for size in (WEBCAM, FRAME)}
    for name, source in sources.items():
        rivals = ((peer, PEER, each(it.predict, [source])) for peer, it in peers.items())
        table.compare(f"predict, {name}", model, each(recognizer.predict, [source]), *rivals)
    for size, name in (FRAME, f"a {describe(FRAME)} array"), (LARGE, "a 12 MP JPEG"):
        ours, *theirs = (
            each(partial(it.predict_boxes, sources[name]), [_boxes(size)])
            for it in (recognizer, *peers.values())
        )
        rivals = ((peer, PEER, turn) for peer, turn in zip(peers, theirs, strict=True))
        table.compare(f"predict_boxes, {_BOXES} in {name}", model, ours, *rivals)


def _boxes(size: Size) -> list[tuple[int, ...]]:
    """From a thirtieth to a fifth of the image's width."""
    generator = np.random.default_rng(0)
    sides = generator.integers(size[0] // 30, size[0] // 5, (_BOXES, 2))
    corners = generator.integers(0, size - sides)
    return list(map(tuple, np.hstack([corners, corners + sides]).tolist()))


def _files(inputs: Inputs, table: Table, model: Model) -> None:
    path, exported, output = inputs.model(model), inputs.exported(model), inputs.root / "out.onnx"
    copy, frame = partial(inputs.copy, model), photo(0, 0, SMALL)

    def start() -> None:
        with weebill.load(path) as recognizer:
            recognizer.predict(frame)

    peer = "Pillow + ONNX Runtime", PEER, once(lambda: plain.Pillow(exported).predict(frame))
    table.compare("load, and a first answer", model, once(start), peer)
    floor = "unzipping and hashing", FLOOR, each(plain.inspect, [path])
    table.compare("inspect", model, each(inspect, [path]), floor)
    floor = "that, and copying by onnx", FLOOR, once(partial(plain.export, exported, path, output))
    table.compare("export", model, once(partial(weebill.export, path, output)), floor)
    for size in SMALL, LARGE:
        _enroll(inputs, table, model, f"one {describe(size)} JPEG", inputs.file(size))
    theirs = once(lambda path: plain.forget(path.with_suffix(".onnx"), "class0"), copy)
    ours = once(lambda path: weebill.forget(path, "class0"), copy)
    table.compare("forget", model, ours, ("SQLite, and zipping the model", FLOOR, theirs))
    other = inputs.other_gallery(model)
    theirs = once(lambda path: plain.merge(path.with_suffix(".onnx"), other), copy)
    ours = once(lambda path: merge(path, [other]), copy)
    job = f"merge, {GAINED} new examples"
    table.compare(job, model, ours, ("SQLite, and zipping the model", FLOOR, theirs))


def _enroll(inputs: Inputs, table: Table, model: Model, name: str, place: object) -> None:
    copy = partial(inputs.copy, model)
    ours = once(lambda path: weebill.enroll(path, "new", place), copy)
    theirs = once(lambda path: plain.enroll(path.with_suffix(".onnx"), "new", place), copy)
    table.compare(f"enroll, {name}", model, ours, ("Pillow + ONNX Runtime + SQLite", FLOOR, theirs))


def folders(inputs: Inputs, table: Table) -> None:
    many = inputs.many
    for model, count, size in (
        (GRADIENTS, many, SMALL),
        (GRADIENTS_1000, many // 10, SMALL),
        (PRETRAINED_1000, many // 20, SMALL),
        (GRADIENTS, many // 100, WEBCAM),
        (PRETRAINED, many // 100, WEBCAM),
        (GRADIENTS, max(3, many // 5000), LARGE),
        (PRETRAINED, max(3, many // 5000), LARGE),
    ):
        name = f"{count:,} of {describe(size)}"
        # The exported model has no early exit, and how often one is taken depends on the photos.
        for early_exit in (False, True)[: 1 + (model is PRETRAINED_1000)]:
            job = f"predict_many, {name}" + ", early exit on" * early_exit
            if table.wants(job, model):
                folder = inputs.folder(count, size, model.classes)
                _predict_folder(inputs, table, model, job, folder, early_exit, size)
        if model.recipe == "gradients" and table.wants(f"evaluate, {name}", model):
            folder = inputs.folder(count, size, model.classes)
            ours = once(partial(weebill.evaluate, inputs.model(model), folder))
            theirs = once(partial(plain.evaluate, inputs.exported(model), folder))
            table.compare(f"evaluate, {name}", model, ours, ("a loop with `draft`", PEER, theirs))
    if table.wants(f"enroll, {(name := f'{many:,} of 32 px')}", GRADIENTS):
        _enroll(inputs, table, GRADIENTS, name, inputs.folder(many))
    for model in GRADIENTS_1000, Model("gradients", 3, many // 30):
        folder, output = inputs.training(model), inputs.root / "fitted.weebill"
        ours = once(lambda f=folder, o=output: weebill.fit(f, recipe="gradients").save(o))
        peer = (
            "scikit-image's HOG + LDA",
            PEER,
            once(partial(plain.fit, folder, inputs.root / "lda")),
        )
        table.compare(f"fit, {model.classes * model.each:,} of 32 px", model, ours, peer)
        output.with_suffix(".gallery").unlink(missing_ok=True)


def _predict_folder(
    inputs: Inputs,
    table: Table,
    model: Model,
    job: str,
    folder: object,
    early_exit: bool,
    size: Size,
) -> None:
    def loop(network: plain.Pillow | plain.OpenCV) -> None:
        for path in plain.images(folder):
            network.predict(path)

    def ours() -> None:
        for answer in recognizer.predict_many(find_images([folder])):
            if isinstance(answer, Exception):
                raise answer

    simple = once(partial(loop, plain.Pillow(inputs.exported(model))))
    networks = _peers(inputs, model)
    if size == SMALL:  # there is nothing to shrink, so that is the plain loop again
        del networks[_DRAFT]
    peers = ((name, PEER, once(partial(loop, it))) for name, it in networks.items())
    with weebill.load(inputs.model(model), early_exit=early_exit) as recognizer:
        table.compare(job, model, once(ours), ("the plain Pillow loop", HALF, simple), *peers)
