"""The DFE paper's Table 2, and its Figs. 5, 6, 8 and 9.

    python -m benchmarks.dfe_paper --figures FOLDER

Every method feeds a nearest-neighbour classifier. Nothing is chosen on test data: DFE tunes its
weights on each training set, and its rivals keep 30 columns, or one less than the classes.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from timeit import repeat

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin

from benchmarks import classic_sets
from benchmarks.table import header, row
from weebill.methods import DFE, JGLDA, LADA, LBP
from weebill.methods.dfe_objective import Objective, Space, Weights

PUBLISHED = {
    "LBP": (95.56, 97.75, 70.67, 90.63, 83.52),
    "PCA": (59.00, 54.03, 22.20, 59.58, 65.93),
    "EG-PCA": (96.67, 98.12, 86.67, 90.80, 85.71),
    "JGLDA": (98.61, 98.20, 90.67, 91.87, 87.91),
    "LADA": (97.64, 98.65, 91.12, 95.00, 89.56),
    "DFE": tuple(entry[-1] for entry in classic_sets.SETS.values()),
}
GALLERY_SIZES = (1000, 2000, 5000, 10_000, 20_000)


def pixels(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / np.float32(255)


def extractions(train: np.ndarray, y: np.ndarray, test: np.ndarray) -> Iterator[tuple]:
    """Each method's name, and its training and test features."""
    lbp = LBP(train.shape[:0:-1], cells=(1, 2))  # 118 values; the paper took 128
    yield "LBP", np.sqrt(lbp.transform(train)), np.sqrt(lbp.transform(test))
    X, test = pixels(train), pixels(test)
    # The paper's "PCA" fits the training set and the test set separately.
    apart = PCA(min(100, len(test)), random_state=0)
    yield "PCA", apart.fit_transform(X), apart.fit_transform(test)
    columns = max(30, y.max())
    projections = {
        "EG-PCA": PCA(100, random_state=0),
        "JGLDA": JGLDA(columns),
        "LADA": LADA(columns),
        "DFE": DFE(whiten=False),
        "DFE, whitened": DFE(),
    }
    for name, projection in projections.items():
        yield name, projection.fit_transform(X, y), projection.transform(test)


def accuracy(train: np.ndarray, y: np.ndarray, test: np.ndarray, answers: np.ndarray) -> float:
    return 100 * np.mean(y[pairwise_distances_argmin(test, train)] == answers)


def measure(splits: int) -> dict[str, np.ndarray]:
    """For each method, sets x (mean accuracy, mean columns)."""
    results = defaultdict(list)
    for name in classic_sets.SETS:
        images, y = classic_sets.load(name)
        for train, test in classic_sets.splits(name, y, splits):
            for method, known, asked in extractions(images[train], y[train], images[test]):
                results[method].append((accuracy(known, y[train], asked, y[test]), known.shape[1]))
    return {
        method: np.reshape(rows, (-1, splits, 2)).mean(axis=1) for method, rows in results.items()
    }


def print_table(results: dict[str, np.ndarray]) -> None:
    header("Accuracy (the paper's)", *classic_sets.SETS, "Mean columns")
    for method, figures in results.items():
        published = [f" ({value:.2f})" for value in PUBLISHED.get(method, ())] or [""] * len(
            figures
        )
        cells = (
            f"{ours:.2f}{theirs}" for ours, theirs in zip(figures[:, 0], published, strict=True)
        )
        row(method, *cells, f"{figures[:, 1].mean():.0f}")


def spectrum_figure(name: str) -> Figure:
    """Figs. 5 and 6, on the first split. They go on past the eigenvalues that DFE keeps."""
    images, y = classic_sets.load(name)
    train, test = next(classic_sets.splits(name, y))
    X = pixels(images)
    tuned = DFE(whiten=False).fit(X[train], y[train])
    space = Space(X[train], y[train], standardise=False)
    weights = Weights(tuned.alpha_, tuned.beta_, tuned.gamma_)
    values, vectors = np.linalg.eigh(Objective(space, 1, 1, None).phi(weights))
    projected = X @ space.to_features(vectors[:, ::-1])
    counts = np.unique(np.geomspace(1, len(values), 60).round().astype(int))
    scores = [
        accuracy(projected[train, :k], y[train], projected[test, :k], y[test]) for k in counts
    ]
    figure = Figure(layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    top.semilogx(counts, scores)
    top.set(title=f"{name}: {tuned.n_components_} positive eigenvalues", ylabel="accuracy, %")
    bottom.plot(np.arange(len(values)) + 1, values[::-1])
    bottom.set(xlabel="eigenvectors", ylabel="eigenvalue", yscale="symlog")
    for axes in (top, bottom):
        axes.axvline(tuned.n_components_, color="grey", linestyle=":")
    return figure


def traffic_figure(results: dict[str, np.ndarray]) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    places, width = np.arange(len(classic_sets.SETS)), 0.8 / len(results)
    for number, (method, figures) in enumerate(results.items()):
        axes.bar(places - 0.4 + (number + 0.5) * width, 4 * figures[:, 1], width, label=method)
    axes.set(xticks=places, xticklabels=classic_sets.SETS, ylabel="bytes an image, as float32")
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def matching_figure() -> Figure:
    """One query against COIL20's training features, repeated to each gallery size."""
    images, y = classic_sets.load("COIL20")
    train, test = next(classic_sets.splits("COIL20", y))
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for method, known, asked in extractions(images[train], y[train], images[test]):
        galleries = (np.resize(known, (size, known.shape[1])) for size in GALLERY_SIZES)
        axes.plot(
            GALLERY_SIZES, [match_ms(gallery, asked[0]) for gallery in galleries], label=method
        )
    axes.set(xlabel="images in the gallery", ylabel="matching time, ms")
    axes.legend()
    return figure


def match_ms(gallery: np.ndarray, query: np.ndarray) -> float:
    halves = (gallery**2).sum(axis=1) / 2
    return 1e3 * min(repeat(lambda: (halves - gallery @ query).argmin(), number=1, repeat=50))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--figures", type=Path, default=Path("build/dfe-paper"), help="a folder")
    arguments = parser.parse_args()
    results = measure(arguments.splits)
    print_table(results)
    figures = {
        5: spectrum_figure("COIL20"),
        6: spectrum_figure("UMIST"),
        8: traffic_figure(results),
        9: matching_figure(),
    }
    arguments.figures.mkdir(parents=True, exist_ok=True)
    for number, figure in figures.items():
        figure.savefig(arguments.figures / f"figure-{number}.png")
    print(f"\nFigures 5, 6, 8 and 9 are in {arguments.figures}.")


if __name__ == "__main__":
    main()
