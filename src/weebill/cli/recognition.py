"""The commands that read a model."""

from pathlib import Path
from typing import Annotated

import typer

import weebill
from weebill.cli.options import CaFile, ModelOrUrl, Providers, Token
from weebill.cli.reports import print_evaluation, print_model
from weebill.cli.terminal import (
    JsonOption,
    ReportOption,
    TerminalProgress,
    plain,
    print_json,
    print_table,
)
from weebill.units import show_bytes


def evaluate(
    model: Path,
    data: Annotated[
        list[Path], typer.Argument(help="Labelled images, in any form that fit takes.")
    ],
    all_classes: Annotated[bool, typer.Option("--all-classes", help="Not just the worst.")] = False,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Score a model: overall, by tier and by class."""
    if report:
        from weebill.fitting.report import write_report  # a missing extra is named before the work
        from weebill.model.file import open_model

    result = weebill.evaluate(model, *data, progress=TerminalProgress())
    if report:
        write_report(report, open_model(model), result, "test")
    if json:
        print_json(result.figures())
    else:
        print_evaluation(result, all_classes)


def inspect(model: Path, json: JsonOption = False) -> None:
    """Check a model file, and show its classes and tiers."""
    from weebill.model.description import describe

    facts = describe(model)
    if json:
        print_json(facts)
    else:
        print_model(facts)
        print(plain(f"Classes: {', '.join(facts['classes'])}"))


def profile(
    model: ModelOrUrl,
    threads: Annotated[int, typer.Option(min=1, help="For each image.")] = 1,
    providers: Providers = None,
    json: JsonOption = False,
    token: Token = None,
    ca_file: CaFile = None,
) -> None:
    """Measure each tier on this device. Recognizers here then choose tiers by that."""
    from weebill.model.sessions import CPU

    costs = weebill.profile(
        model,
        threads=threads,
        providers=providers or CPU,
        token=token,
        ca_file=ca_file,
        progress=TerminalProgress(),
    )
    if json:
        print_json({"tiers": [cost._asdict() for cost in costs]})
    else:
        rows = (
            [n, show_bytes(c.memory_bytes), f"{c.latency_ms:.2f} ms"] for n, c in enumerate(costs)
        )
        print_table(["tier", "memory", "latency"], rows)
