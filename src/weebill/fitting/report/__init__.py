"""One HTML page on a model and its mistakes, with no script and no outside request."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from PIL import Image
from scipy.stats import binomtest

from weebill.device.evaluation import Evaluation, Row
from weebill.errors import DataError, ImageError
from weebill.fitting.report import charts
from weebill.fitting.standings import Tried
from weebill.images import UNKNOWN, Collection, Preprocess
from weebill.model.atomic import replacing
from weebill.model.file import AnyPath, Model
from weebill.units import show_bytes

_PICTURES = 24
_LISTED = 200
_DOUBTFUL = 0.95  # when the model is this sure of another class, the label is often what is wrong
_THUMBNAIL = Preprocess(160, 160)


def write_report(
    path: AnyPath, model: Model, result: Evaluation, kind: str, tried: Sequence[Tried] = ()
) -> None:
    """`kind` names the images that `result` is of: "test" or "held-out"."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise DataError(f"{path}: a report's name must end in .html")
    names = sorted({name for row in result.rows for name in (row.truth, row.predicted)})
    mistakes = [row for row in result.rows if row.predicted != row.truth]
    mistakes.sort(key=lambda row: (-row.answer.confidence, -row.answer.top[0].score))
    checkable = set(model.classes.names) | {UNKNOWN}
    doubtful = [r for r in mistakes if r.answer.confidence >= _DOUBTFUL and r.truth in checkable]
    numbers = {name: number for number, name in enumerate(names)}
    sizes = _tier_sizes(model)
    page = Template(files(__name__).joinpath("page.html").read_text("utf-8")).substitute(
        accuracy=_with_interval(result.accuracy, result.images),
        images=f"{result.images:,} {kind}",
        top5=f"{result.top5_accuracy:.1%}",
        unknown=f"{result.unknown_rate:.1%}",
        summary=escape(
            f"{model.manifest.notes.get('recipe')}, {len(model.classes.names)} classes, "
            f"{show_bytes(sizes[-1])}, fingerprint {model.manifest.fingerprint[:8]}"
        ),
        trade_offs="".join(
            _image(chart, "svg+xml", "Accuracy against a cost")
            for chart in charts.trade_offs(model, result, sizes, tried)
        ),
        tiers=_tier_rows(model, result, sizes),
        candidates=_candidates(tried),
        matrix=_image(charts.confusion_matrix(result, names), "svg+xml", "Confusion matrix"),
        classes=_rows(
            [
                numbers[score.label],
                score.label,
                score.images,
                _with_interval(score.accuracy, score.images),
            ]
            for score in sorted(result.classes, key=lambda score: score.accuracy)
        ),
        confused=_rows([pair.truth, pair.predicted, pair.images] for pair in result.confused),
        mistakes="".join(map(_figure, mistakes[:_PICTURES])) or "<p>None.</p>",
        doubtful=_items(
            [f"{r.path}: labelled {r.truth}, looks like {r.predicted}" for r in doubtful]
        ),
        duplicates=_items([" = ".join(paths) for paths in result.duplicates]),
    )
    with replacing(Path(path)) as partial:
        partial.write_text(page, "utf-8", errors="backslashreplace")


def _with_interval(accuracy: float, images: int) -> str:
    low, high = binomtest(round(accuracy * images), images).proportion_ci(method="wilson")
    return f"{accuracy:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def _tier_sizes(model: Model) -> list[int]:
    """Each tier's share of the file, so that tiers and candidates stand on one scale."""
    tiers, file_bytes = model.manifest.tiers, len(model.to_bytes())
    return [round(file_bytes * tier.weight_bytes / tiers[-1].weight_bytes) for tier in tiers]


def _tier_rows(model: Model, result: Evaluation, sizes: Sequence[int]) -> str:
    return _rows(
        [
            number,
            show_bytes(size),
            show_bytes(tier.memory_bytes),
            f"{tier.latency_ms:.2f} ms",
            _with_interval(score.accuracy, result.images),
            f"{tier.code_bytes} B",
            _with_interval(score.code_accuracy, result.images),
        ]
        for number, (tier, score, size) in enumerate(
            zip(model.manifest.tiers, result.tiers, sizes, strict=True)
        )
    )


def _candidates(tried: Sequence[Tried]) -> str:
    if len(tried) < 2:
        return ""
    rows = _rows(
        [
            charts.letter(number),
            each.name,
            each.fate + ": chosen" * each.chosen,
            "" if each.accuracy is None else f"{each.accuracy:.1%}",
            "" if each.size is None else show_bytes(each.size),
            "" if each.latency_ms is None else f"{each.latency_ms:.2f} ms",
        ]
        for number, each in enumerate(tried)
    )
    titles = "", "Candidate", "How far it came", "Held out", "Size", "Latency"
    header = "".join(f"<th>{title}</th>" for title in titles)
    return f'<h2>Candidates</h2><div class="scrolls"><table><tr>{header}</tr>{rows}</table></div>'


def _rows(rows: Iterable[Sequence[object]]) -> str:
    cells = ("".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows)
    return "".join(f"<tr>{row}</tr>" for row in cells)


def _items(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return "".join(f"<li>{escape(line)}</li>" for line in [*lines[:_LISTED], *more] or ["None."])


def _figure(row: Row) -> str:
    try:
        [pixels] = Collection([row.example]).pixels(_THUMBNAIL)
    except ImageError:
        return ""  # it was there a moment ago; the figures still stand
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=80)
    taken = f"taken for {row.predicted}, {row.answer.top[0].score:.0%}"
    truth, taken, name = map(escape, (row.truth, taken, Path(row.path).name))
    caption = f"<figcaption><b>{truth}</b><br>{taken}<br><small>{name}</small></figcaption>"
    return f"<figure>{_image(file.getvalue(), 'jpeg', row.path)}{caption}</figure>"


def _image(content: bytes, kind: str, description: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img src="{source}" alt="{escape(description)}" title="{escape(description)}">'
