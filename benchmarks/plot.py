"""Draws docs/accuracy-against-size.png from the manual's tables: python -m benchmarks.plot"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, PercentFormatter

from weebill.units import parse_bytes, show_bytes

DOCS = Path(__file__).parents[1] / "docs"
MARKERS = {"weebill": "o", "peer": "s", "published": "^"}
NAMES = {"peer": "fine-tuned MobileNetV3-Small", "published": "published, on a microcontroller"}


def rows(page: str) -> Iterator[dict[str, str]]:
    for table in re.findall(r"(?:^\|.*\n)+", (DOCS / page).read_text("utf-8"), re.M):
        titles, _, *body = ([c.strip(" *") for c in r.split("|")[1:-1]] for r in table.splitlines())
        if titles[:2] == ["Set", "Model"]:
            yield from (dict(zip(titles, cells, strict=True)) for cells in body)


def points() -> dict[str, dict[str, list[tuple[int, float]]]]:
    """By set, and then by maker. Of a set's peers, the first has trained longest."""
    found = defaultdict(lambda: defaultdict(list))
    for row in (*rows("benchmarks.md"), *rows("networks.md")):
        maker = next((name for name in NAMES if row["Model"].startswith(name)), "weebill")
        if maker == "weebill" or not found[row["Set"]][maker]:
            size = parse_bytes(row["File"].replace(",", ""))
            found[row["Set"]][maker].append((size, float(row["Test accuracy"].rstrip("%"))))
    return found


def main() -> None:
    figure = Figure((8, 4.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for number, (name, makers) in enumerate(points().items()):
        colour, ours = f"C{number}", sorted(makers["weebill"])
        axes.plot(*zip(*ours, strict=True), "-", color=colour)
        axes.plot(*zip(ours[-1], *makers["peer"], strict=True), ":", color=colour, linewidth=1)
        axes.annotate(name, makers["peer"][0], (8, -3), textcoords="offset points", color=colour)
        for maker, each in makers.items():
            fill = colour if maker == "weebill" else "white"
            axes.plot(*zip(*each, strict=True), MARKERS[maker], color=colour, markerfacecolor=fill)
    keys = [
        Line2D([], [], linestyle="", marker=marker, color="grey", label=NAMES.get(maker, maker))
        for maker, marker in MARKERS.items()
    ]
    for key in keys[1:]:
        key.set_markerfacecolor("white")
    axes.legend(handles=keys, loc="lower left", frameon=False)
    axes.set(xscale="log", xlabel="File size", ylabel="Test accuracy", xlim=(1.5e4, 1.6e7))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: show_bytes(size)))
    axes.yaxis.set_major_formatter(PercentFormatter(decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "accuracy-against-size.png")


if __name__ == "__main__":
    main()
