"""Accuracy and speed of the recipes that need no training, under default settings.

    python -m benchmarks.fitting [classic] [paper] [grocery] [enrol] [flowers] [fit] [dfe] [start]

The first five measure accuracy. The last three are timings, and need a quiet machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import weebill
from benchmarks import classic_sets
from benchmarks.table import header, row
from weebill.device.measuring import peak_memory
from weebill.images import Collection, Preprocess
from weebill.methods import DFE

DATA = Path(os.environ["WEEBILL_DATA"])
WEEBILL = [sys.executable, "-m", "weebill"]


def five_sets(title: str, score) -> None:
    header(title, *classic_sets.SETS, "Mean error")
    means = []
    for name in classic_sets.SETS:
        images, labels = classic_sets.load(name)
        splits = classic_sets.splits(name, labels)
        means.append(np.mean([score(*((images[r], labels[r]) for r in split)) for split in splits]))
    published = [entry[3] / 100 for entry in classic_sets.SETS.values()]
    for who, values in (("weebill", means), ("the paper's DFE", published)):
        row(who, *(f"{value:.2%}" for value in values), f"{1 - np.mean(values):.2%}")


def classic(folder: Path) -> None:
    def score(train, test):
        fitted = weebill.fit(train, recipe="gradients", max_uplink="16B")
        (folder / "classic.gallery").unlink(missing_ok=True)
        return (
            weebill.evaluate(fitted.save(folder / "classic.weebill"), test).tiers[-1].code_accuracy
        )

    five_sets("`gradients`, from a 16-byte code", score)


def paper(folder: Path) -> None:
    def score(train, test):
        (known, labels), (queries, truths) = (
            (images.reshape(len(images), -1) / np.float32(255), y) for images, y in (train, test)
        )
        dfe = DFE(whiten=False).fit(known, labels)
        nearest = KNeighborsClassifier(1).fit(dfe.transform(known), labels)
        return nearest.score(dfe.transform(queries), truths)

    five_sets("Pixels, plain DFE, nearest example", score)


def grocery(folder: Path) -> None:
    path = weebill.fit(DATA / "grocery", recipe="pretrained").save(folder / "grocery.weebill")
    result = weebill.evaluate(path, DATA / "grocery")
    header("grocery", "Accuracy", "Code", "From the code", "Held out")
    with weebill.load(path) as recognizer:
        for number, tier in enumerate(recognizer.model.manifest.tiers):
            scored = result.tiers[number]
            code = f"{tier.code_bytes} B", f"{scored.code_accuracy:.1%}"
            row(f"tier {number}", f"{scored.accuracy:.1%}", *code, f"{tier.accuracy:.1%}")
    print(f"\nDefault prediction {result.accuracy:.1%}, unknown {result.unknown_rate:.1%}")
    print(f"File {path.stat().st_size:,} bytes")
    embedding_peers()


def embedding_peers() -> None:
    """The backbone's whole embedding, matched to the nearest example, whole and by Faiss codes."""
    import faiss

    (known, labels), (queries, truths) = (embedded(split) for split in ("train", "test"))
    header("Peer", "Code", "Accuracy")
    for recipe in ("Flat", "PCA64,PQ16", "PCA64,PQ8"):
        index = faiss.index_factory(known.shape[1], recipe)
        index.train(known)
        index.add(known)
        nearest = index.search(index.sa_decode(index.sa_encode(queries)), 1)[1][:, 0]
        row(
            f"Faiss {recipe}",
            f"{index.sa_code_size()} B",
            f"{np.mean(labels[nearest] == truths):.1%}",
        )


def embedded(split: str) -> tuple[np.ndarray, np.ndarray]:
    import torch

    from weebill.nets.backbones import Pixels, load_backbone

    network = load_backbone(num_classes=0)
    network = torch.nn.Sequential(
        Pixels(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]), network
    )
    examples = weebill.load_images(DATA / "grocery" / split)
    with torch.inference_mode():
        batches = torch.from_numpy(examples.pixels(Preprocess(224, 224))).split(16)
        vectors = torch.nn.functional.normalize(torch.cat([network(batch) for batch in batches]))
    return vectors.numpy(), np.array(examples.labels)


def enrol(folder: Path) -> None:
    train = weebill.load_images(DATA / "grocery" / "train")
    new = sorted(set(train.labels))[3::4]
    old = Collection(example for example in train if example.label not in new)
    path = weebill.fit(old, recipe="pretrained").save(folder / "enrol.weebill")
    for label in new:
        weebill.enroll(path, label, [e.name for e in train if e.label == label][:5])
    rows = weebill.evaluate(path, DATA / "grocery").rows
    header("grocery, after enrolling from five photos", "Accuracy", "Unknown")
    for name, is_new in ((f"{len(new)} new classes", True), ("the fitted classes", False)):
        part = [r for r in rows if (r.truth in new) == is_new]
        accuracy = np.mean([r.predicted == r.truth for r in part])
        row(name, f"{accuracy:.1%}", f"{np.mean([r.answer.label is None for r in part]):.1%}")


def flowers(folder: Path) -> None:
    path = weebill.fit(DATA / "flowers", recipe="pretrained").save(folder / "flowers.weebill")
    result = weebill.evaluate(path, DATA / "flowers")
    generator = np.random.default_rng(1)
    shapes = [(*generator.integers(64, 640, 2), 3) for _ in range(100)]
    shown = {
        "grocery test photos": [e.name for e in weebill.load_images(DATA / "grocery" / "test")],
        "noise": (generator.integers(0, 256, shape, np.uint8) for shape in shapes),
        "black frames": (
            generator.integers(0, 1 + n % 10, s, np.uint8) for n, s in enumerate(shapes)
        ),
    }
    header("flowers model, shown", "Accuracy", "Unknown")
    row("flowers test photos", f"{result.accuracy:.1%}", f"{result.unknown_rate:.1%}")
    with weebill.load(path) as recognizer:
        for name, images in shown.items():
            row(
                name,
                "",
                f"{np.mean([a.label is None for a in recognizer.predict_many(images)]):.1%}",
            )


def timed(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run([str(part) for part in command], check=True, capture_output=True)
    return time.perf_counter() - start


def fit(folder: Path) -> None:
    from benchmarks.peer import run_peer

    path = folder / "timed.weebill"
    seconds = timed(*WEEBILL, "fit", DATA / "grocery", "-o", path, "--recipe", "pretrained")
    peer = run_peer(DATA / "grocery", epochs=10)
    header("grocery", "Fit", "Accuracy", "File")
    accuracy = weebill.evaluate(path, DATA / "grocery").accuracy
    row("weebill, the whole command", f"{seconds:.1f} s", f"{accuracy:.1%}", path.stat().st_size)
    row("peer, less imports", f"{peer.fit_seconds:.1f} s", f"{peer.accuracy:.1%}", peer.file_bytes)


def dfe(folder: Path) -> None:
    """On synthetic rows of the shape of GTSRB's HOG features."""
    generator = np.random.default_rng(0)
    means = generator.normal(0, 0.2, (43, 1568)).astype(np.float32)
    header("DFE, weights fixed", "Time", "Peak memory of the process, data included")
    for count, whiten in ((39_209, False), (39_209, True), (392_090, True)):
        labels = generator.integers(0, len(means), count)
        rows = generator.standard_normal((count, means.shape[1]), np.float32)
        for label, mean in enumerate(means):
            rows[labels == label] += mean
        start = time.perf_counter()
        DFE(alpha=0.5, beta=0.5, gamma=0.5, whiten=whiten).fit(rows, labels)
        seconds, form = time.perf_counter() - start, "whitened" if whiten else "plain"
        row(f"{count:,} rows, {form}", f"{seconds:.1f} s", f"{peak_memory() / 1e9:.2f} GB")


def start(folder: Path) -> None:
    """Set WEEBILL_BASE to the `weebill` command of a venv that holds only the base install."""
    path = weebill.fit(DATA / "flowers", recipe="pretrained").save(folder / "start.weebill")
    photo = DATA / "formats" / "phone" / "jolla.jpg"
    program = [os.environ["WEEBILL_BASE"]] if "WEEBILL_BASE" in os.environ else WEEBILL
    command = [*program, "predict", str(path), str(photo)]
    seconds = statistics.median(timed(*command) for _ in range(11))
    # From a small parent, as a child's peak starts at its parent's size.
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    kilobytes = int(subprocess.check_output([sys.executable, "-c", probe, *command]))
    header("New process", "Time", "Peak memory")
    row(
        "`weebill predict` of a phone photo", f"{seconds:.2f} s", f"{kilobytes * 1024 / 1e6:.0f} MB"
    )


SECTIONS = {f.__name__: f for f in (dfe, classic, paper, grocery, enrol, flowers, fit, start)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for section in sys.argv[1:] or SECTIONS:
            SECTIONS[section](Path(scratch))
