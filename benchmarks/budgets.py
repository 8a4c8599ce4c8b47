"""The search, by the command line and with no recipe. Budgets are checked on the saved file.

    python -m benchmarks.budgets peer [SET ...]    a tenth of the peer's size at half its latency
    python -m benchmarks.budgets signs [100KB 25KB]
    python -m benchmarks.budgets random [FIRST END]
    python -m benchmarks.budgets scale
    python -m benchmarks.budgets usual [SET ...]   no limit and no time

With --keep FOLDER, models and reports stay there, and a peer that is there is not trained again.
--time gives weebill another time in the first two; the peer keeps its 15 minutes.
"""

import argparse
import multiprocessing
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import weebill
from benchmarks.table import header, row
from weebill.device.measuring import measure
from weebill.model.description import describe
from weebill.units import parse_bytes, parse_milliseconds, parse_seconds

DATA = Path(os.environ["WEEBILL_DATA"])
PHOTO_SETS = ("grocery", "vcifar", "flowers", "scene15")
PEER_SECONDS = 900
SIGN_TIMES = {"100KB": "30m", "25KB": "15m"}
RANDOM_BUDGETS = 30
SCORES = "Model", "Fit", "Test accuracy", "File", "Latency"
# Each is drawn evenly on a log scale, from under what any model needs to over what most do.
RANGES = {
    "max-size": (1_500, 2_000_000, "{:.0f}B"),
    "max-latency": (0.008, 2, "{:.4f}ms"),
    "max-memory": (300_000, 60_000_000, "{:.0f}B"),
    "max-uplink": (1, 32, "{:.0f}B"),
}


class Fit(NamedTuple):
    model: Path
    status: int
    seconds: float
    peak_bytes: int
    messages: str

    @property
    def chosen(self) -> str:
        facts = describe(self.model)
        return f"`{facts['recipe']}`, {facts['input_size'][0]} px"


def fit(data: Path, model: Path, options: dict[str, object]) -> Fit:
    for earlier in (model, model.with_suffix(".gallery")):
        earlier.unlink(missing_ok=True)
    command = [sys.executable, "-m", "weebill", "fit", data, "-o", model]
    command += [f"--{name}={value}" for name, value in options.items()]
    log, started = model.with_suffix(".log"), time.monotonic()
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode, seconds = os.waitstatus_to_exitcode(status), time.monotonic() - started
    return Fit(model, process.returncode, seconds, 1024 * usage.ru_maxrss, log.read_text())


def latency_ms(model: Path) -> float:
    """By the wall clock, of the whole `predict` call, with early exit off."""
    with weebill.load(model, early_exit=False) as recognizer:
        size = recognizer.model.manifest.preprocess
        frame = np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), np.uint8)
        seconds = []
        for _ in range(1000):
            started = time.perf_counter()
            recognizer.predict(frame)
            seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)


def scored(name: str, run: Fit) -> list[str]:
    if run.status:
        sys.exit(run.messages)
    accuracy = weebill.evaluate(run.model, DATA / name / "test").accuracy
    size, latency = run.model.stat().st_size, latency_ms(run.model)
    return [
        run.chosen,
        f"{run.seconds:.0f} s",
        f"{accuracy:.2%}",
        f"{size:,} B",
        f"{latency:.3f} ms",
    ]


def peer(folder: Path, *names: str, limit: str | None = None) -> None:
    from benchmarks import peer as peers

    header("Set", *SCORES)
    for name in names or PHOTO_SETS:
        if not (file := folder / f"peer-{name}.pkl").exists():
            # Only threads that start after denormals are turned off inherit that.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                trained = pool.submit(peers.run_peer, DATA / name, seconds=PEER_SECONDS).result()
            file.write_bytes(pickle.dumps(asdict(trained)))
        rival = peers.Peer(**pickle.loads(file.read_bytes()))
        latency = min(peers.latency_ms(rival.graph, rival.side) for _ in range(3))
        limits = {"max-size": rival.file_bytes // 10, "max-latency": f"{latency / 2:.4f}ms"}
        options = limits | {"time": limit or PEER_SECONDS, "report": folder / f"{name}.html"}
        row(name, *scored(name, fit(DATA / name, folder / f"{name}.weebill", options)))
        figures = f"{rival.accuracy:.2%}", f"{rival.file_bytes:,} B", f"{latency:.3f} ms"
        row(name, f"peer, {rival.epochs:.0f} epochs", f"{rival.fit_seconds:.0f} s", *figures)


def signs(folder: Path, *sizes: str, limit: str | None = None) -> None:
    header("Set", *SCORES, "Limits")
    for size in sizes or SIGN_TIMES:
        options = {"max-size": size, "time": limit or SIGN_TIMES[size]}
        run = fit(DATA / "gtsrb", folder / f"gtsrb-{size}.weebill", options)
        row("gtsrb", *scored("gtsrb", run), ", ".join(options.values()))


def usual(folder: Path, *names: str) -> None:
    header("Set", "Announced", *SCORES)
    for name in names or PHOTO_SETS:
        run = fit(DATA / name, folder / f"{name}-usual.weebill", {})
        row(name, re.findall(r"about (\d+ s)", run.messages)[0], *scored(name, run))


def random(folder: Path, first: str = "0", end: str = str(RANDOM_BUDGETS)) -> None:
    """A refusal is followed by a fit with its advice, and by one of the cheapest recipe alone."""
    header("Set", "Limits", "Advice taken", "Model", "Fit", "Held out", "Faults")
    for number in range(int(first), int(end)):
        generator, name = np.random.default_rng(number), (*PHOTO_SETS, "gtsrb")[number % 5]
        limits = {
            option: form.format(np.exp(generator.uniform(np.log(low), np.log(high))))
            for option, (low, high, form) in RANGES.items()
        }
        chosen = generator.permutation(list(limits))[: generator.integers(1, len(limits) + 1)]
        limits = {option: limits[option] for option in limits if option in chosen}
        limits["time"] = f"{generator.integers(15, 41) + 20 * (name == 'gtsrb')}s"
        model, faults, advice = folder / f"random-{number}.weebill", [], {}
        if (run := fit(DATA / name, model, limits)).status:
            advice = dict(re.findall(r"--([a-z-]+) (\S+)", run.messages.splitlines()[-1]))
            faults += ["a model was written"] * model.exists()
            if not fit(DATA / name, model, limits | {"recipe": "pixels"}).status:
                faults.append("wrongly refused")
            run = fit(DATA / name, model, limits | advice)
        cells = ", ".join(limits.values()), ", ".join(advice.values())
        if run.status:
            row(name, *cells, "", "", "", run.messages.splitlines()[-1])
            continue
        faults += exceeded(run, limits | advice)
        accuracy = describe(model)["tiers"][-1]["accuracy"]
        result = run.chosen, f"{run.seconds:.0f} s", f"{accuracy:.1%}"
        row(name, *cells, *result, ", ".join(faults) or "none")


def exceeded(run: Fit, limits: dict[str, str]) -> list[str]:
    with weebill.load(run.model) as recognizer:
        header_bytes = 5
        code_bytes = len(recognizer.encode(np.zeros((32, 32, 3), np.uint8))) - header_bytes
    found = {
        "max-size": (run.model.stat().st_size, parse_bytes),
        "max-latency": (latency_ms(run.model), parse_milliseconds),
        "max-memory": (measure(run.model).memory_bytes[-1], parse_bytes),
        "max-uplink": (code_bytes, parse_bytes),
        "time": (run.seconds, parse_seconds),
    }
    return [
        f"{option} {value:.4g}"
        for option, (value, parse) in found.items()
        if option in limits and value > parse(limits[option])
    ]


def scale(folder: Path) -> None:
    """Every tenth track of gtsrb's training signs, and then all of them."""
    tenth, whole = folder / "tenth", DATA / "gtsrb" / "train"
    for path in whole.glob("*/*"):
        link = tenth / path.parent.name / path.name
        if int(path.stem.split("_")[1]) % 10 == 0 and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
    header("Recipe", "Images", "Fit", "Peak memory")
    for recipe in ("gradients", "pretrained", "tiny"):
        for data in (tenth, whole):
            run = fit(data, folder / "scale.weebill", {"recipe": recipe})
            images = describe(run.model)["images"]
            row(recipe, f"{images:,}", f"{run.seconds:.1f} s", f"{run.peak_bytes / 1e9:.2f} GB")


def main() -> None:
    parts = {part.__name__: part for part in (peer, signs, usual, random, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--time")
    arguments = parser.parse_args()
    options = {"limit": arguments.time} if arguments.time else {}
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](arguments.keep or Path(scratch), *arguments.rows, **options)


if __name__ == "__main__":
    main()
