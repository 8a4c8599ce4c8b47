"""Compression of three trained networks: bytes on disk, test accuracy after reloading, and time.

    python -m benchmarks.compression --cache DIR              every table
    python -m benchmarks.compression --cache DIR timing       only the clock, from what DIR holds

Networks and compressed files are kept in DIR, and only those that it lacks are made.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import weebill
from benchmarks.compression_files import read_stage, reloaded
from benchmarks.compression_networks import STARTS, batches, images, trained
from benchmarks.table import header, row
from weebill import compress
from weebill.compress.export import trace
from weebill.compress.running import latencies_ms
from weebill.fitting.recipes import cnn_fc, tiny
from weebill.fitting.recipes.sizing import Packing
from weebill.model.archive import zipped
from weebill.nets.training import Schedule

SECOND, DENSE = "features.5", "features.10"  # of MCDNN


@dataclass(frozen=True)
class Trial:
    name: str
    network: str
    passes: tuple[Callable, ...] = ()  # each retrains by the schedule
    schedule: Schedule | None = None
    source: "Trial | None" = None  # whose module the passes start from; by default, the network
    beside: "Trial | None" = None  # what it is compared with; by default, the network in float32


def retraining(epochs: float, rate: float) -> Schedule:
    return Schedule(epochs, rate=rate, weight_decay=0.05)


def to_size(network: str, size: str, schedule: Schedule, source: Trial | None = None) -> Trial:
    return Trial("to-size", network, (partial(compress.to_size, size=size),), schedule, source)


def method(name: str, *passes: Callable) -> Trial:
    return Trial(name, "mcdnn", passes, retraining(0.3, 2e-3), source=THIN, beside=THIN)


def low_rank(scheme: str, keep: float, layer: str) -> Callable:
    return partial(compress.low_rank, keep=keep, scheme=scheme, layers=[layer])


THINNER = partial(compress.prune_channels, keep=0.5)
THIN = Trial("half-width", "mcdnn", (THINNER,), retraining(2, 6e-3))
SIZES = [
    THIN,
    to_size("mcdnn", "140KB", retraining(4, 4e-3), THIN),
    to_size("cnn-fc", "99KB", retraining(5, 4e-3)),
    to_size("mobilenet", "800KB", retraining(5, 4e-4)),
]
ONE_MEGABYTE = Trial("one-megabyte", "mobilenet", (partial(compress.to_size, size="1MB"),))
PRUNED = partial(compress.prune, keep=0.1)
METHODS = [
    method("folded-norm", compress.fold_batch_norm),
    method("svd-dense", low_rank("svd", 1 / 8, DENSE)),
    method("monochromatic", partial(compress.monochromatic, colours=8)),
    method("biclustered", low_rank("biclustered", 1 / 4, SECOND)),
    method("shared-basis", low_rank("shared-basis", 1 / 3 + 0.01, SECOND)),
    method("vertical-horizontal", low_rank("vertical-horizontal", 1 / 4, SECOND)),
    method("toeplitz", partial(compress.toeplitz, rank=2, layers=[DENSE])),
    method("hashed", partial(compress.hash_weights, keep=1 / 64, layers=[DENSE])),
    method("pruned", PRUNED),
    method("shared", partial(compress.share_weights, bits=4)),
    method("deep-compression", PRUNED, partial(compress.share_weights, bits=4)),
    method("product-quantized", partial(compress.product_quantize, length=4, bits=5)),
    method("rounded", partial(compress.round_weights, bits=3)),
    method("channels", THINNER),
    method("int8", compress.int8),
]


def made(trial: Trial, folder: Path) -> tuple[Path, dict[str, float]]:
    """The trial's file and its figures. With no passes, the file holds float32."""
    path = folder / f"{trial.network}-{trial.name}.zip"
    notes = path.with_suffix(".json")
    if not notes.exists():
        if trial.source is None:
            result = network = trained(trial.network, folder)
        else:
            source = made(trial.source, folder)[0].with_suffix(".module")
            result = network = torch.load(source, weights_only=False)
        held_out = np.flatnonzero(images(trial.network, "train", folder)[2])
        data = compress.Data(batches(trial.network, folder, seed=7), held_out, trial.schedule)
        started = time.process_time()
        for run in trial.passes:
            result = run(result, data)
        path.write_bytes(result.file if trial.passes else zipped({"0": trace(network, data)[0]}))
        module = result.module if trial.passes else network
        torch.save(module, path.with_suffix(".module"))
        figures = {
            "seconds": time.process_time() - started,
            "parameters": sum(parameter.numel() for parameter in module.parameters()),
        }
        images(trial.network, "test", folder)
        figures |= reloaded("score", path, folder / f"{STARTS[trial.network].data}-test.npz")
        notes.write_text(json.dumps(figures))
    return path, json.loads(notes.read_text())


def start_of(trial: Trial) -> Trial:
    return trial.beside or Trial("float32", trial.network)


def print_accuracies(trials: list[Trial], folder: Path) -> None:
    header("Network", "Method", "Bytes", "Times smaller", "Before", "After", "CPU seconds")
    for trial in trials:
        (path, after), (_, before) = made(trial, folder), made(start_of(trial), folder)
        size = path.stat().st_size
        row(
            *(trial.network, trial.name, f"{size:,}", f"{4 * before['parameters'] / size:.1f}"),
            *(f"{before['accuracy']:.2%}", f"{after['accuracy']:.2%}", f"{after['seconds']:.0f}"),
        )


def print_timing(folder: Path) -> None:
    header("Network", "Method", "Before, ms", "After, ms", "Times faster")
    for trial in (*SIZES, *METHODS):
        pair = [[read_stage(made(each, folder)[0])] for each in (start_of(trial), trial)]
        side = STARTS[trial.network].side
        frame = np.random.default_rng(0).integers(0, 256, (1, side, side, 3), np.uint8)
        before, after = latencies_ms(pair, frame, rounds=50, clock=time.thread_time)
        row(trial.network, trial.name, f"{before:.3f}", f"{after:.3f}", f"{before / after:.2f}")

    print()
    header("File", "Bytes", "Inflate, ms", "Open, ms", "First load, ms", "Peak memory, MB")
    for trial in (ONE_MEGABYTE, start_of(ONE_MEGABYTE), SIZES[1], start_of(SIZES[1])):
        path = made(trial, folder)[0]
        load = reloaded("load", path)
        figures = load["inflate"], load["session"], load["first"], load["peak"] / 1e6
        row(path.stem, f"{path.stat().st_size:,}", *(f"{each:.1f}" for each in figures))


def print_recipes(folder: Path) -> None:
    """`fit` on a twelfth of gtsrb, with compression and with only a narrower network."""
    pixels, labels, held_out = images("mcdnn", "train", folder)
    shown, judged = np.flatnonzero(~held_out)[::12], np.flatnonzero(held_out)[::2]
    header("Recipe", "Limit", "Way", "Bytes", "Held-out accuracy")
    for recipe, limit, module, packing, plain in [
        ("cnn-fc", "100KB", cnn_fc, "PACKING", Packing()),
        ("tiny", "30KB", tiny, "TIGHT", tiny.PACKING),
    ]:
        for way, setting in {"compressed": getattr(module, packing), "narrower": plain}.items():
            with mock.patch.object(module, packing, setting):
                fitted = weebill.fit((pixels[shown], labels[shown]), recipe=recipe, max_size=limit)
            with tempfile.TemporaryDirectory() as scratch:
                path = fitted.save(Path(scratch, "signs.weebill"))
                accuracy = weebill.evaluate(path, (pixels[judged], labels[judged])).accuracy
                row(recipe, limit, way, f"{path.stat().st_size:,}", f"{accuracy:.1%}")


TABLES = {
    "sizes": partial(print_accuracies, SIZES),
    "methods": partial(print_accuracies, METHODS),
    "recipes": print_recipes,
    "timing": print_timing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default, all")
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables or TABLES:
        print(f"\n### {name}\n")
        TABLES[name](arguments.cache)


if __name__ == "__main__":
    main()
