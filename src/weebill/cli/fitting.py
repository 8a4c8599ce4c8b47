"""The commands that make models."""

import tempfile
from pathlib import Path
from time import monotonic
from typing import Annotated

import typer

import weebill
from weebill.cli.reports import print_evaluation, print_model
from weebill.cli.terminal import ReportOption, TerminalProgress, amount_option, percent, plain
from weebill.units import parse_bytes, parse_milliseconds, parse_seconds, show_bytes

_REPORT_SECONDS = 3


def fit(
    data: Annotated[list[Path], typer.Argument(help="Folders, archives, tables or galleries.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    recipe: Annotated[
        str | None, typer.Option(help="By default, the best on held-out images.")
    ] = None,
    max_size: Annotated[int | None, amount_option(parse_bytes, "100KB", "Of the file.")] = None,
    max_latency: Annotated[
        float | None, amount_option(parse_milliseconds, "2ms", "Of the largest tier.")
    ] = None,
    max_memory: Annotated[
        int | None, amount_option(parse_bytes, "30MB", "That the largest tier adds.")
    ] = None,
    max_uplink: Annotated[
        int | None, amount_option(parse_bytes, "16B", "Of the longest code.")
    ] = None,
    time: Annotated[
        float | None,
        amount_option(parse_seconds, "10m", "For the whole fit; by default, by the data."),
    ] = None,
    slowdown: Annotated[
        float, typer.Option(min=0.01, help="How many times slower than this machine the device is.")
    ] = 1,
    report: ReportOption = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    backbone: Annotated[str | None, typer.Option(help="A timm model's name or folder.")] = None,
    images: Annotated[
        bool | None,
        typer.Option("--images/--no-images", help="Store copies of the images in the gallery."),
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster to spread the work over.")
    ] = None,
) -> None:
    """Fit a model to labelled images, and write it with its gallery."""
    started = monotonic() - _REPORT_SECONDS * bool(report)  # imports and the report take time too
    from weebill.fitting.recipes import RECIPES
    from weebill.model.description import describe

    if recipe is not None and recipe not in RECIPES:
        raise typer.BadParameter(f"choose from {', '.join(RECIPES)}", param_hint="--recipe")
    fitted = weebill.fit(
        *data,
        recipe=recipe,
        max_size=max_size,
        max_latency=max_latency,
        max_memory=max_memory,
        max_uplink=max_uplink,
        time=time,
        slowdown=slowdown,
        seed=seed,
        backbone=backbone,
        keep_images=images,
        replaces=output,
        ray=ray,
        started=started,
        progress=TerminalProgress(),
    )
    print_model(describe(fitted.save(output)))
    if report:
        fitted.report(report)


def export(
    model: Path,
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    tier: Annotated[int | None, typer.Option(min=0, help="By default, the largest.")] = None,
) -> None:
    """Write one tier as a standard ONNX file: pixels in, class scores out."""
    weebill.export(model, output, tier)
    print(f"{plain(output)}: {show_bytes(output.stat().st_size)}")


def demo() -> None:
    """Fit, evaluate and predict on scikit-learn's handwritten digits."""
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
