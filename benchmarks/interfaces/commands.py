"""Through the command line: each run is a new process, and so is its rival's."""

from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.interfaces.inputs import (
    GAINED,
    GRADIENTS,
    GRADIENTS_1000,
    LARGE,
    PRETRAINED,
    SMALL,
    Inputs,
    Model,
    describe,
)
from benchmarks.interfaces.timing import FLOOR, HALF, PEER, Table, Turn, Usage, python

_MOST_BYTES = 100e6  # for one photo
_SCRIPT = "a Pillow + ONNX Runtime script"


def weebill(*arguments: object) -> Usage:
    return python("-m", "weebill", *arguments)


def script(*arguments: object) -> Usage:
    return python("-m", "benchmarks.interfaces.plain", *arguments)


def run(inputs: Inputs, table: Table) -> None:
    def compare(
        job: str,
        model: Model,
        rival: str,
        goal: float,
        ours: Callable[[Path], Sequence[object]],
        theirs: Callable[[Path], Sequence[object]],
    ) -> None:
        """`ours` is given a copy of the model, and `theirs` a copy of its export."""

        def turn(command: Callable[..., Usage], arguments: Callable, suffix: str) -> Turn:
            return lambda: command(*arguments(inputs.copy(model).with_suffix(suffix))).seconds

        rival_turn = turn(script, theirs, ".onnx")
        table.compare(job, model, turn(weebill, ours, ".weebill"), (rival, goal, rival_turn))

    def alike(job: str, model: Model, rival: str, goal: float, *rest: object) -> None:
        def arguments(path: Path) -> Sequence[object]:
            return job.partition(",")[0], path, *rest

        compare(job, model, rival, goal, arguments, arguments)

    many, out = inputs.folder(inputs.many), inputs.root / "out.onnx"
    for model, size in (GRADIENTS, SMALL), (GRADIENTS_1000, SMALL), (PRETRAINED, LARGE):
        name, file = f"one {describe(size)} JPEG", inputs.file(size)
        ours, theirs = _after("predict", file), _after("predict", file, "draft")
        compare(f"predict, {name}", model, _SCRIPT, PEER, ours, theirs)
        alike(f"enroll, {name}", model, "that, with SQLite", FLOOR, "new", file)
    alike(f"predict, {inputs.many:,} of 32 px", GRADIENTS, "the plain Pillow loop", HALF, many)
    alike("evaluate, 300 of 32 px", GRADIENTS, _SCRIPT, PEER, inputs.folder(300))
    for model in GRADIENTS_1000, PRETRAINED:
        path = inputs.model(model)
        alike("forget", model, "SQLite, and zipping the model", FLOOR, "class0")
        ours = _after("inspect")
        compare("inspect", model, "unzipping and hashing", FLOOR, ours, lambda _, p=path: ours(p))  # noqa: B023
        ours, theirs = _after("export", "-o", out), _after("export", path, out)
        compare("export", model, "that, and copying by onnx", FLOOR, ours, theirs)
    other = inputs.other_gallery(GRADIENTS_1000)
    compare(
        "gallery list",
        GRADIENTS_1000,
        "SQLite",
        FLOOR,
        lambda path: ("gallery", "list", path),
        _after("counts"),
    )
    compare(
        f"gallery merge, {GAINED} new examples",
        GRADIENTS_1000,
        "SQLite, and zipping the model",
        FLOOR,
        lambda path: ("gallery", "merge", path, other),
        _after("merge", other),
    )
    folder = inputs.training(GRADIENTS)
    compare(
        "fit, 90 of 32 px",
        GRADIENTS,
        "scikit-image's HOG + LDA",
        PEER,
        lambda path: ("fit", folder, "--recipe", "gradients", "-o", path.with_stem("new")),
        lambda path: ("fit", folder, path),
    )
    _memory(inputs, table)


def _after(command: str, *rest: object) -> Callable[[Path], Sequence[object]]:
    return lambda path: (command, path, *rest)


def _memory(inputs: Inputs, table: Table) -> None:
    for model in GRADIENTS, PRETRAINED:
        job = "predict, one 12 MP JPEG"
        if table.wants(job, model):
            ours = weebill("predict", inputs.model(model), inputs.file(LARGE)).peak_bytes
            theirs = script(
                "predict", inputs.exported(model), inputs.file(LARGE), "draft"
            ).peak_bytes
            peaks = {
                "Peak memory": f"{ours / 1e6:.0f} MB",
                "The script's": f"{theirs / 1e6:.0f} MB",
            }
            goal = f"{_MOST_BYTES / 1e6:.0f} MB"
            table.row({"Job": job, "Model": model} | peaks, goal, ours < _MOST_BYTES)
