"""The report's charts. They are drawn without pyplot, which would open windows and keep state."""

import io
from collections.abc import Callable, Sequence
from string import ascii_letters

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from weebill.device.evaluation import Evaluation
from weebill.fitting.standings import Tried
from weebill.model.file import Model
from weebill.units import show_bytes

_CHOSEN, _RIVAL = "#1f6f4a", "#8a8f98"
_COSTS: list[tuple[str, str, Callable[[float], str]]] = [
    ("Size", "size", show_bytes),
    ("Latency", "latency_ms", "{:g} ms".format),
    ("Uplink", "code_bytes", "{:g} B".format),
]


def letter(number: int) -> str:
    """Candidates go by letter, as tiers go by number."""
    return ascii_letters[number % len(ascii_letters)]


def trade_offs(
    model: Model, result: Evaluation, sizes: Sequence[int], tried: Sequence[Tried]
) -> list[bytes]:
    """Accuracy against each cost, as SVG. Against the uplink it is the code's accuracy."""
    charts = []
    for title, cost, show in _COSTS:
        key = "code_accuracy" if title == "Uplink" else "accuracy"
        figure = Figure((3.8, 3), layout="constrained")
        axes = figure.subplots()
        for number, rival in enumerate(tried):
            x, y = getattr(rival, cost), getattr(rival, key)
            if None not in (x, y) and not rival.chosen:
                axes.plot(x, y, ".", color=_RIVAL)
                axes.text(x, y, f" {letter(number)}", color=_RIVAL, size=8, va="center")
        costs = sizes if cost == "size" else [getattr(t, cost) for t in model.manifest.tiers]
        points = list(zip(costs, (getattr(score, key) for score in result.tiers), strict=True))
        axes.plot(*zip(*points, strict=True), "o" if title == "Uplink" else "o-", color=_CHOSEN)
        for number, point in enumerate(points):
            offset = 0, -12 if number % 2 else 6
            axes.annotate(
                str(number), point, offset, textcoords="offset points", size=8, ha="center"
            )
        axes.set(xscale="log", xlabel=title, ylabel=key.replace("_", " ").capitalize())
        axes.margins(0.12)
        wide = np.ptp(np.log10(axes.get_xlim())) > 1.7
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _, show=show: show(value)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        charts.append(_svg(figure))
    return charts


def confusion_matrix(result: Evaluation, names: Sequence[str]) -> bytes:
    """Classes go by number, since no font that ships with Matplotlib has every script."""
    numbers = {name: number for number, name in enumerate(names)}
    truths, predictions = np.array(
        [[numbers[r.truth], numbers[r.predicted]] for r in result.rows]
    ).T
    edges = np.linspace(-0.5, len(names) - 0.5, min(len(names), 500) + 1)
    counts = np.histogram2d(truths, predictions, [edges, edges])[0]
    figure = Figure((6.4, 5.4), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    extent = edges[0], edges[-1], edges[-1], edges[0]
    image = axes.imshow(shares, "Greens", PowerNorm(0.5, 0, 1), interpolation="none", extent=extent)
    figure.colorbar(image, format=PercentFormatter(1), label="Of the class's images")
    axes.set(xlabel="Taken for class", ylabel="Class")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(15, integer=True))
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", bbox_inches="tight")
    return file.getvalue()
