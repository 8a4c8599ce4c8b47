"""The peers and floors: each job as one would write it with no weebill, over the exported model.

Each job is also a command: `python -m benchmarks.interfaces.plain JOB ARGUMENT...`. Libraries are
imported where they are used, so that a command pays only for its own.
"""

import io
import json
import os
import sys
from pathlib import Path

_CODE_BYTES = 64


class Network:
    def __init__(self, exported: str | Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(exported, options, ["CPUExecutionProvider"])
        self.size = tuple(self.session.get_inputs()[0].shape[2:0:-1])
        self.labels = json.loads(self.session.get_modelmeta().custom_metadata_map["labels"])

    def run(self, pixels):
        return self.session.run(None, {"pixels": pixels})

    def answers(self, pixels) -> list[tuple[str, float]]:
        scores, _ = self.run(pixels)
        return [(self.labels[best := row.argmax()], float(row[best])) for row in scores]


class Pillow(Network):
    """With `draft`, a JPEG is decoded at reduced scale, which the plain loop doesn't think of."""

    def __init__(self, exported: str | Path, draft: bool = False) -> None:
        import numpy
        from PIL import Image

        super().__init__(exported)
        self._draft, self._numpy, self._image = draft, numpy, Image

    def opened(self, source, least=None):
        if isinstance(source, self._numpy.ndarray):
            return self._image.fromarray(source)
        image = self._image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
        if least:
            image.draft("RGB", least)
        return image if image.mode == "RGB" else image.convert("RGB")

    def pixels(self, source):
        image = self.opened(source, self.size if self._draft else None)
        return self._numpy.asarray(image.resize(self.size, self._image.Resampling.BILINEAR))

    def predict(self, source):
        return self.answers(self.pixels(source)[None])[0]

    def predict_boxes(self, source, boxes):
        image, bilinear = self.opened(source), self._image.Resampling.BILINEAR
        return self.answers(
            self._numpy.array([image.resize(self.size, bilinear, b) for b in boxes])
        )


class OpenCV(Network):
    """It shrinks by area: its other filters alias, and give the model pixels that it never saw."""

    def __init__(self, exported: str | Path) -> None:
        import cv2
        import numpy

        super().__init__(exported)
        cv2.setNumThreads(1)
        self._cv2, self._numpy = cv2, numpy

    def predict(self, source):
        return self.answers(self._resized(self._opened(source))[None])[0]

    def predict_boxes(self, source, boxes):
        frame = self._opened(source)
        crops = [self._resized(frame[y0:y1, x0:x1]) for x0, y0, x1, y1 in boxes]
        return self.answers(self._numpy.array(crops))

    def _opened(self, source):
        if isinstance(source, self._numpy.ndarray):
            return source
        return self._cv2.imread(source, self._cv2.IMREAD_COLOR_RGB)

    def _resized(self, image):
        shrinks = image.shape[0] > self.size[1]
        method = self._cv2.INTER_AREA if shrinks else self._cv2.INTER_LINEAR
        return self._cv2.resize(image, self.size, interpolation=method)


def images(place: str | Path) -> list[str]:
    if Path(place).is_file():
        return [str(place)]
    return sorted(f"{folder}/{name}" for folder, _, names in os.walk(place) for name in names)


def _label(path: str) -> str:
    return path.rsplit("/", 2)[1]


def predict(exported: Path, place: Path, draft: bool = False) -> None:
    network = Pillow(exported, draft)
    for path in images(place):
        label, score = network.predict(path)
        print(f"{path}\t{label}\t{score:.1%}")


def ask(exported: Path, place: Path, port: str, columns: str) -> None:
    """The network runs here, and the peer server matches an embedding."""
    from websockets.sync.client import connect

    network = Pillow(exported, draft=True)
    with connect(f"ws://127.0.0.1:{port}/match", proxy=None) as link:
        for path in images(place):
            network.predict(path)
            link.send(bytes(4 * int(columns)))
            print(path, link.recv())


def evaluate(exported: Path, place: Path) -> float:
    network, paths = Pillow(exported, draft=True), images(place)
    return sum(network.predict(path)[0] == _label(path) for path in paths) / len(paths)


class Store:
    """A table of examples, added to the model's gallery file. It is synced as often."""

    def __init__(self, exported: Path) -> None:
        import sqlite3

        self.database = sqlite3.connect(Path(exported).with_suffix(".gallery"))
        self.database.execute(
            "CREATE TABLE IF NOT EXISTS plain (id TEXT PRIMARY KEY, label TEXT, jpeg, code)"
        )

    def add(self, network: Pillow, label: str, content: bytes) -> None:
        """A large photo is kept at 384 pixels, as the gallery keeps it."""
        import hashlib

        name = hashlib.sha256(content).hexdigest()
        image = network.opened(content, (384, 384))
        if max(image.size) > 384:
            image.thumbnail((384, 384), network._image.Resampling.BILINEAR)
            image.save(copy := io.BytesIO(), "JPEG", quality=90)
            content = copy.getvalue()
        pixels = image.resize(network.size, network._image.Resampling.BILINEAR)
        code = network.run(network._numpy.asarray(pixels)[None])[0].tobytes()[:_CODE_BYTES]
        self.database.execute(
            "REPLACE INTO plain VALUES (?, ?, ?, ?)", (name, label, content, code)
        )

    def counts(self) -> list[dict]:
        counts = self.database.execute("SELECT label, count(*) FROM examples GROUP BY label")
        return [{"label": label, "examples": count} for label, count in counts]

    def merge(self, other: Path) -> None:
        self.database.execute("ATTACH ? AS other", [str(other)])
        self.database.execute(
            "INSERT OR IGNORE INTO plain SELECT id, label, jpeg, code FROM other.examples "
            "JOIN other.images USING (number) JOIN other.codes USING (number) "
            "WHERE id NOT IN (SELECT id FROM main.examples)"
        )
        self.database.commit()
        self.database.execute("DETACH other")

    def remove(self, label: str) -> int:
        return self.database.execute("DELETE FROM examples WHERE label = ?", [label]).rowcount


def enroll(exported: Path, label: str, place: Path) -> None:
    network, store = Pillow(exported), Store(exported)
    for path in images(place):
        store.add(network, label, Path(path).read_bytes())
    _save(exported, store)


def forget(exported: Path, label: str) -> None:
    (store := Store(exported)).remove(label)
    _save(exported, store)


def merge(exported: Path, other: Path) -> None:
    (store := Store(exported)).merge(other)
    _save(exported, store)


def counts(exported: Path) -> None:
    print(Store(exported).counts())


def _save(exported: Path, store: Store) -> None:
    """Commits, and writes the model anew, as a change of its prototypes would."""
    import zipfile

    store.database.commit()
    store.database.close()
    path = Path(exported).with_suffix(".weebill")
    with zipfile.ZipFile(path) as old, path.with_suffix(".new").open("wb") as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        os.fsync(file.fileno())
    path.with_suffix(".new").replace(path)


def inspect(model: Path) -> dict:
    import hashlib
    import zipfile

    with zipfile.ZipFile(model) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    return json.loads(members["manifest.json"]) | checksums


def export(exported: Path, model: Path, output: Path) -> None:
    import onnx

    inspect(model)
    onnx.save(onnx.load(exported), output)


def fit(place: Path, output: Path) -> None:
    import pickle

    from PIL import Image
    from skimage.feature import hog
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    paths = images(place)
    features = [
        hog(Image.open(path).convert("L").resize((32, 32)), 8, (4, 4), (2, 2)) for path in paths
    ]
    classifier = LinearDiscriminantAnalysis().fit(features, list(map(_label, paths)))
    Path(output).write_bytes(pickle.dumps(classifier))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
