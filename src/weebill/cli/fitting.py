"""The commands that make models."""

from argparse import ArgumentError, BooleanOptionalAction
from pathlib import Path
from time import monotonic
from typing import Any

import weebill
from weebill.cli.options import MODEL, REPORT
from weebill.cli.parsing import amount, argument, command, positive, whole
from weebill.cli.printing import TerminalProgress, complain, percent, plain
from weebill.cli.reports import print_evaluation, print_model
from weebill.cli.slips import onnx_file
from weebill.units import parse_bytes, parse_milliseconds, parse_seconds, show_bytes

_REPORT_SECONDS = 3


def fit(
    data: list[Path], output: Path, recipe: str | None, report: Path | None, **options: Any
) -> None:
    """Fit a model to labelled images, and write it with its gallery."""
    started = monotonic() - _REPORT_SECONDS * bool(report)  # imports and the report take time too
    from weebill.fitting.recipes import RECIPES
    from weebill.model.description import describe
    from weebill.model.gallery import gallery_beside

    if recipe is not None and recipe not in RECIPES:
        raise ArgumentError(
            None, f"argument --recipe: got {recipe!r}; choose from {', '.join(RECIPES)}"
        )
    options.update(replaces=output, started=started, progress=TerminalProgress())
    try:
        fitted = weebill.fit(*data, recipe=recipe, **options)
        path = fitted.save(output)
    except KeyboardInterrupt:
        complain("error: stopped before a model was saved")
        raise
    print_model(describe(path))
    print(f"The examples are in {plain(gallery_beside(path))}, which devices don't need.")
    if report:
        fitted.report(report)


def export(model: Path, output: Path, tier: int | None) -> None:
    """Write one tier as a standard ONNX file: pixels in, class scores out."""
    weebill.export(model, output, tier)
    print(f"{plain(output)}: {show_bytes(output.stat().st_size)}")


def demo() -> None:
    """Fit, evaluate and predict on scikit-learn's handwritten digits."""
    import tempfile

    from weebill.fitting.digits import digits
    from weebill.model.description import describe

    train, test = digits()
    with tempfile.TemporaryDirectory() as folder:
        fitted = weebill.fit(train, recipe="gradients", progress=TerminalProgress())
        path = fitted.save(Path(folder, "digits.weebill"))
        print_model(describe(path) | {"path": path.name})
        print()
        print_evaluation(weebill.evaluate(path, test))
        with weebill.load(path) as recognizer:
            image, label = test[0][0], test[1][0]
            answer, code = recognizer.predict(image), recognizer.encode(image)
            print(f"\nA new {label} is read as {answer.label} ({percent(answer.confidence)}).")
            print(f"Its code, {code.hex()}, is read as {recognizer.match(code).label}.")


DEMO = command(demo)
FIT = command(
    fit,
    argument(
        "data",
        metavar="DATA",
        nargs="+",
        type=Path,
        help="A folder with a folder for each class; or an archive, a table or a gallery.",
    ),
    argument(
        "-o", "--output", metavar="MODEL", type=Path, required=True, help="The file to write."
    ),
    argument(
        "--recipe",
        metavar="NAME",
        help="Such as gradients, pretrained or finetune. By default, the best on held-out images.",
    ),
    amount("--max-size", parse_bytes, "100KB", help="Of the file."),
    amount("--max-latency", parse_milliseconds, "2ms", help="Of the largest tier."),
    amount("--max-memory", parse_bytes, "30MB", help="That the largest tier adds."),
    amount("--max-uplink", parse_bytes, "16B", help="Of the longest code."),
    amount(
        "--time",
        parse_seconds,
        "10m",
        help="For the whole fit; by default, by the data. Ctrl-C keeps the best model so far.",
    ),
    argument(
        "--slowdown",
        metavar="TIMES",
        type=positive,
        default=1,
        help="How many times slower than this machine the device is.",
    ),
    REPORT,
    argument("--seed", metavar="N", type=whole(0), default=0, help="Of all that is random."),
    argument("--backbone", metavar="NAME", help="A timm model's name or folder."),
    argument(
        "--images",
        dest="keep_images",
        action=BooleanOptionalAction,
        help="Store copies of the images in the gallery, as a new one does.",
    ),
    argument("--ray", metavar="HOST:PORT", help="A Ray cluster to spread the work over."),
)
EXPORT = command(
    export,
    MODEL,
    argument(
        "-o",
        "--output",
        metavar="FILE.onnx",
        type=onnx_file,
        required=True,
        help="The file to write.",
    ),
    argument("--tier", metavar="N", type=whole(0), help="By default, the largest."),
)
