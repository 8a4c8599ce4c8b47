"""The commands that read a model."""

from pathlib import Path

import weebill
from weebill.cli.options import ACCESS, JSON, MODEL, MODEL_OR_URL, PROVIDERS, REPORT
from weebill.cli.parsing import argument, command, whole
from weebill.cli.printing import TerminalProgress, plain, print_json, print_table
from weebill.cli.reports import print_evaluation, print_model
from weebill.units import show_bytes


def evaluate(
    model: Path, data: list[Path], all_classes: bool, report: Path | None, json: bool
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


def inspect(model: Path, json: bool = False) -> None:
    """Check a model file, and show its classes and tiers."""
    from weebill.model.description import describe

    facts = describe(model)
    if json:
        print_json(facts)
    else:
        print_model(facts)
        print(plain(f"Classes: {', '.join(facts['classes'])}"))


def profile(
    model: str,
    threads: int,
    providers: list[str] | None,
    json: bool,
    token: str | None,
    ca_file: str | None,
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


EVALUATE = command(
    evaluate,
    MODEL,
    argument("data", metavar="DATA", nargs="+", type=Path, help="Labelled images, as fit takes."),
    argument("--all-classes", action="store_true", help="Not just the worst."),
    REPORT,
    JSON,
)
INSPECT = command(inspect, MODEL, JSON)
PROFILE = command(
    profile,
    MODEL_OR_URL,
    argument("--threads", metavar="N", type=whole(1), default=1, help="For each image."),
    PROVIDERS,
    JSON,
    *ACCESS,
)
