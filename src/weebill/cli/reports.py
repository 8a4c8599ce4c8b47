"""Models and evaluations, laid out for people."""

from typing import TYPE_CHECKING, Any

from weebill.cli.printing import percent, plain, print_table
from weebill.units import show_bytes

if TYPE_CHECKING:
    from weebill.device.evaluation import Evaluation

_WORST_CLASSES = 20
_REFITTED = {
    "all": "The model was then fitted again on all images.",
    "projections": "Projections and prototypes, but not stages, were then fitted on all images.",
}


def print_model(facts: dict[str, Any]) -> None:
    """`facts` is what `describe` gives."""
    width, height = facts["input_size"]
    print(
        plain(
            f"{facts['path']}: {show_bytes(facts['file_bytes'])}, {len(facts['classes'])} classes, "
            f"recipe {facts.get('recipe')} at {width} x {height}, "
            f"fingerprint {facts['fingerprint'][:8]}, revision {facts['revision']}"
        )
    )
    print_table(
        ["tier", "weights", "memory", "latency", "accuracy", "code", "from code"],
        (
            [
                number,
                show_bytes(tier["weight_bytes"]),
                show_bytes(tier["memory_bytes"]),
                f"{tier['latency_ms']:.2f} ms",
                percent(tier["accuracy"]),
                f"{tier['code_bytes']} B",
                percent(tier["code_accuracy"]),
            ]
            for number, tier in enumerate(facts["tiers"])
        ),
    )
    print(
        'Weights are counted before the file is zipped. "From code" is what an edge server scores.'
    )
    print(
        plain(f"Held out: {facts.get('held_out')}."), _REFITTED.get(str(facts.get("refitted")), "")
    )
    if base := facts.get("base_memory_bytes"):
        print(
            f"Memory is on top of the runtime's {show_bytes(base)}; "
            "a 12-megapixel baseline JPEG takes about 2 MB more to decode."
        )


def print_evaluation(result: "Evaluation", all_classes: bool = False) -> None:
    print(
        f"{result.images:,} images: accuracy {percent(result.accuracy)}, "
        f"top 5 {percent(result.top5_accuracy)}, unknown {percent(result.unknown_rate)}\n"
    )
    print_table(
        ["tier", "accuracy", "code", "from code"],
        (
            [number, percent(tier.accuracy), f"{tier.code_bytes} B", percent(tier.code_accuracy)]
            for number, tier in enumerate(result.tiers)
        ),
    )
    classes = sorted(result.classes, key=lambda score: score.accuracy)
    shown = classes if all_classes else classes[:_WORST_CLASSES]
    print()
    print_table(
        ["class", "images", "accuracy"],
        ([score.label, score.images, percent(score.accuracy)] for score in shown),
        text=1,
    )
    if len(shown) < len(classes):
        print(f"and {len(classes) - len(shown)} that score no worse; --all-classes lists them")
    if result.confused:
        print()
        pairs = ([pair.truth, pair.predicted, pair.images] for pair in result.confused)
        print_table(["class", "taken for", "images"], pairs, text=2)
    if result.new_classes:
        print(plain(f"New to the model, and counted as wrong: {', '.join(result.new_classes)}"))
