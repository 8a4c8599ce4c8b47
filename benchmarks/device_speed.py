"""What a cold start costs, and what a frame costs beyond ONNX Runtime's own calls."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest.mock import patch

from PIL import Image

import weebill
from weebill.model.sessions import onnxruntime

SMALL_MODEL = "grocery-gradients.weebill"
STARTS, PASSES = 7, 5


def _models(model: Path) -> dict[str, Path]:
    return {"gradients": model.with_name(SMALL_MODEL), "pretrained": model}


def start(model: Path, photos: list[Path]) -> None:
    print("| `weebill predict`, one photo | Time | Peak memory |\n|---|---|---|")
    for recipe, path in _models(model).items():
        seconds, peaks = zip(*(_command(path, photos[0]) for _ in range(STARTS)), strict=True)
        print(f"| {recipe} | {median(seconds):.2f} s | {max(peaks) / 1e6:.0f} MB |")


def folder(model: Path, photos: list[Path]) -> None:
    print("| `weebill predict`, files in one folder | Peak memory |\n|---|---|")
    for count in (1000, 100_000):
        with tempfile.TemporaryDirectory() as scratch:
            Image.open(photos[0]).resize((64, 64)).save(small := Path(scratch, "small.jpg"))
            for number in range(count - 1):
                Path(scratch, f"photo_{number}.jpg").symlink_to(small)
            print(
                f"| {count:,} | {_command(model.with_name(SMALL_MODEL), scratch)[1] / 1e6:.0f} MB |"
            )


def _command(model: Path, images: Path | str) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    started, command = time.perf_counter(), [sys.executable, "-m", "weebill", "predict"]
    with subprocess.Popen([*command, model, images], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"predicting {images} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def frames(model: Path, photos: list[Path]) -> None:
    print(
        "| Recipe | Early exit | `predict` | Of that, outside ONNX Runtime | "
        "`predict_many`, an image | CPU at 30 frames a second |\n|---|---|---|---|---|---|"
    )
    for recipe, path in _models(model).items():
        with weebill.load(path) as device:
            manifest = device.model.manifest
            pixels = [manifest.preprocess.apply(photo) for photo in photos] * PASSES
            for device.early_exit in [False, True][: len(manifest.exits)]:
                whole, outside = _timed(device, pixels)
                started = time.process_time()
                list(device.predict_many(pixels))
                batched = (time.process_time() - started) / len(pixels)
                times = " | ".join(f"{1e6 * value:,.0f} µs" for value in (whole, outside, batched))
                early = "on" if device.early_exit else "off"
                print(f"| {recipe} | {early} | {times} | {_load_at_30(device, pixels):.1%} |")


def _timed(device: weebill.Recognizer, pixels: list) -> tuple[float, float]:
    """Medians."""
    run, inside, wholes, outsides = onnxruntime.InferenceSession.run, [], [], []

    def timed_run(*arguments):
        started = time.perf_counter()
        results = run(*arguments)
        inside.append(time.perf_counter() - started)
        return results

    with patch.object(onnxruntime.InferenceSession, "run", timed_run):
        for frame in pixels:
            inside.clear()
            started = time.perf_counter()
            device.predict(frame)
            wholes.append(time.perf_counter() - started)
            outsides.append(wholes[-1] - sum(inside))
    return median(wholes), median(outsides)


def _load_at_30(device: weebill.Recognizer, pixels: list) -> float:
    """The share of one core that the whole process takes, the watcher included."""
    started, used = time.perf_counter(), time.process_time()
    for number, frame in enumerate(pixels[:60], 1):
        device.predict(frame)
        time.sleep(max(0, started + number / 30 - time.perf_counter()))
    return (time.process_time() - used) / (time.perf_counter() - started)
