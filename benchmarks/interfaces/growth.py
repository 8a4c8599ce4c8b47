"""Each command on a job, and on one ten times its size."""

from collections.abc import Callable
from functools import cache, partial

from benchmarks.interfaces.commands import weebill
from benchmarks.interfaces.inputs import GRADIENTS, GRADIENTS_1000, LARGE, Inputs, Model
from benchmarks.interfaces.served import serving
from benchmarks.interfaces.timing import Table, Usage, shown

_TIMES = 10


def run(inputs: Inputs, table: Table) -> None:
    def grow(job: str, size: int, command: Callable[[int], Usage]) -> None:
        if table.wants(job):
            small, large = command(size // _TIMES), command(size)
            ratios = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
            cells = {
                "Job": job,
                "Size": f"{size // _TIMES:,} to {size:,}",
                "Time": f"{shown(small.seconds)} to {shown(large.seconds)}",
                "Peak memory": f"{small.peak_bytes / 1e6:.0f} to {large.peak_bytes / 1e6:.0f} MB",
                "Ratios": f"{ratios[0]:.1f}, {ratios[1]:.1f}",
            }
            table.row(cells, str(_TIMES), max(ratios) <= _TIMES)

    def with_classes(classes: int) -> Usage:
        path = inputs.model(GRADIENTS_1000._replace(classes=classes))
        return weebill("predict", path, inputs.folder(many // _TIMES))

    def with_pixels(pixels: int) -> Usage:
        shrink = (pixels / (LARGE[0] * LARGE[1])) ** 0.5
        size = round(LARGE[0] * shrink), round(LARGE[1] * shrink)
        return weebill("predict", model, inputs.folder(max(3, many // 5000), size))

    @cache
    def enroll_and_forget(count: int) -> tuple[Usage, Usage]:
        path = inputs.copy(GRADIENTS)
        return weebill("enroll", path, "new", folder(count)), weebill("forget", path, "new")

    def fit(count: int) -> Usage:
        folder = inputs.training(Model("gradients", 3, count // 3))
        output = inputs.copy(GRADIENTS).with_stem("new")
        return weebill("fit", folder, "--recipe", "gradients", "-o", output)

    model, many, folder = inputs.model(GRADIENTS), inputs.many, inputs.folder
    grow("predict: images", many, lambda n: weebill("predict", model, folder(n)))
    grow("predict: classes", 1000, with_classes)
    grow("predict: pixels", LARGE[0] * LARGE[1], with_pixels)
    grow("evaluate: images", many, lambda n: weebill("evaluate", model, folder(n)))
    grow("enroll: images", many, lambda n: enroll_and_forget(n)[0])
    grow("forget: examples", many, lambda n: enroll_and_forget(n)[1])
    grow("serve: JPEGs over HTTP", many, partial(serving, inputs, True))
    grow("serve: codes over WebSocket", many, partial(serving, inputs, False))
    if not inputs.quick:
        grow("fit: images", 10_000, fit)
