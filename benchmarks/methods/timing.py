"""Speed beside peers. Kernels are compiled before the clock starts."""

import tracemalloc
import warnings
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import TypeVar

import numpy as np
from skimage.feature import local_binary_pattern
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import mutual_info_classif
from sklearn.kernel_approximation import AdditiveChi2Sampler
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import weebill
from benchmarks.methods import pairwise_kmeans
from benchmarks.methods.features import Features, folder
from benchmarks.table import header, row
from weebill.images import Preprocess
from weebill.methods import ICD, Centrist, IntersectionKMeans, MISelection, PmSVM, power_mean_kernel
from weebill.model.sessions import Stage

T = TypeVar("T")
THREADS = (2, 1)
TOLERANCE = 0.1


def timed(work: Callable[..., T], *arguments: object, runs: int = 1) -> tuple[float, T]:
    """The median seconds, and the result."""
    seconds = []
    for _ in range(runs):
        start = perf_counter()
        result = work(*arguments)
        seconds.append(perf_counter() - start)
    return median(seconds), result


def pmsvm(features: Features) -> None:
    X, y, test, answers = features.gtsrb_hog()
    settings = {"C": 0.01, "tol": TOLERANCE, "random_state": 0}
    peers = {
        "LIBLINEAR": LinearSVC(dual=True, **settings),
        "chi-squared map + LIBLINEAR": make_pipeline(
            AdditiveChi2Sampler(), LinearSVC(dual=True, **settings)
        ),
    }
    header("Method", "Threads", "Fit", "Accuracy", *(f"Times {name}'s speed" for name in peers))
    peer_seconds = []
    for name, peer in peers.items():
        peer_seconds.append(timed(peer.fit, X, y)[0])
        row(name, 1, f"{peer_seconds[-1]:.1f} s", f"{peer.score(test, answers):.2%}", "", "")
    PmSVM().fit(X[::100], y[::100])
    for name, p in (("chi-squared", -1), ("intersection", -np.inf)):
        for threads in THREADS:
            seconds, model = timed(PmSVM(p, n_threads=threads, **settings).fit, X, y, runs=3)
            ratios = (f"{slower / seconds:.1f}" for slower in peer_seconds)
            row(
                f"PmSVM, {name}",
                threads,
                f"{seconds:.2f} s",
                f"{model.score(test, answers):.2%}",
                *ratios,
            )
    tracemalloc.start()
    PmSVM(n_threads=2, **settings).fit(X, y)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"\nExtra memory at its peak: {extra / 1e6:.0f} MB, {extra / X.nbytes:.2f} of the data's."
    )


def icd(features: Features) -> None:
    all_counts, labels, test, answers = features.gtsrb_words()

    def exact(X: np.ndarray, y: np.ndarray, C: float, threads: int) -> SVC:
        gram = power_mean_kernel(X, p=-np.inf, n_threads=threads)
        return SVC(C=C, kernel="precomputed", tol=TOLERANCE).fit(gram, y)

    # Each gets its best C, on whole tracks of frames held out of a part of the training set.
    X, y = all_counts[::3], labels[::3]
    held_out = np.arange(len(y)) // 5 % 3 == 0
    train, check = (X[~held_out], y[~held_out]), (X[held_out], y[held_out])
    gram = power_mean_kernel(check[0], train[0], -np.inf)
    exact_C = max((0.003, 0.01, 0.03, 0.1), key=lambda C: exact(*train, C, 2).score(gram, check[1]))
    model = ICD(tol=TOLERANCE, random_state=0)
    C = max((3e-5, 1e-4, 3e-4, 1e-3), key=lambda C: model.set_params(C=C).fit(*train).score(*check))
    print(f"{X.shape[1]:,} counts an image. C is {exact_C} for the exact SVM and {C} for ICD.\n")
    header("Images", "Threads", "Exact SVM", "Accuracy", "ICD", "Accuracy", "Times the speed")
    for X, y in ((all_counts[::2], labels[::2]), (all_counts, labels)):
        gram = power_mean_kernel(test, X, -np.inf)
        for threads in THREADS:
            slow, peer = timed(exact, X, y, exact_C, threads)
            fast, _ = timed(model.set_params(C=C, n_threads=threads).fit, X, y, runs=3)
            scores = f"{peer.score(gram, answers):.2%}", f"{model.score(test, answers):.2%}"
            row(
                f"{len(X):,}",
                threads,
                f"{slow:.2f} s",
                scores[0],
                f"{fast:.2f} s",
                scores[1],
                f"{slow / fast:.1f}",
            )


def kmeans(features: Features) -> None:
    X = features.scene15_patches(50_000)

    def passes(count: int, init: object = "k-means++") -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            return (
                IntersectionKMeans(200, init=init, tol=0, max_iter=count, random_state=0)
                .fit(X)
                .labels_
            )

    labels = start = passes(1)
    pairwise_kmeans.cluster_sums(X, start, 1, 1, 1)
    header(
        "Threads",
        "Tables, whole fit",
        "A pass",
        "Pair by pair",
        "Times",
        "In cache tiles",
        "Times",
        "Same assignments",
    )
    for done, threads in enumerate(THREADS, 1):
        seconds, model = timed(
            IntersectionKMeans(200, init=start, tol=0, n_threads=threads).fit, X, runs=3
        )
        ours = seconds / model.n_iter_
        plain = 20 * timed(pairwise_kmeans.cluster_sums, X, labels, len(X) // 20, 1, threads)[0]
        tiled, labels = timed(pairwise_kmeans.one_pass, X, labels, threads)
        same = np.sum(labels == passes(done, start))
        row(
            threads,
            f"{seconds:.2f} s, {model.n_iter_} passes",
            f"{ours * 1e3:.1f} ms",
            f"{plain:.1f} s",
            f"{plain / ours:,.0f}",
            f"{tiled:.1f} s",
            f"{tiled / ours:,.0f}",
            f"{same:,} of {len(X):,}",
        )


def centrist(features: Features) -> None:
    images = weebill.load_images(folder("scene15", "train"))[::5].pixels(Preprocess(256, 256))
    planes, stage = np.ascontiguousarray(images[..., 0]), Stage(Centrist().graph())

    def lbp(plane: np.ndarray) -> np.ndarray:
        return np.bincount(
            local_binary_pattern(plane, 8, 1).astype(np.uint8).ravel(), minlength=256
        )

    slow = median(timed(lbp, plane)[0] for plane in planes)
    fast = median(timed(stage.run, [image[None]])[0] for image in images)
    batch = timed(Centrist().transform, images, runs=3)[0] / len(images)
    header("Method", "An image", "Times the speed")
    row("scikit-image's LBP and histogram, from grey, one thread", f"{slow * 1e3:.2f} ms", "")
    row("CENTRIST's graph, from RGB, one thread", f"{fast * 1e3:.2f} ms", f"{slow / fast:.1f}")
    row("`Centrist().transform`, all cores", f"{batch * 1e3:.2f} ms", f"{slow / batch:.1f}")


def selection(features: Features) -> None:
    X, y, _, _ = features.scene15_fisher()
    MISelection().fit(X, y)
    header(
        "Threads", "MISelection", "`mutual_info_classif`", "Times", "The same, on signs", "Times"
    )
    for threads in THREADS:
        fast, model = timed(MISelection(n_threads=threads).fit, X, y, runs=9)
        slow, _ = timed(lambda jobs: mutual_info_classif(X, y, n_jobs=jobs), threads)
        signs, scores = timed(
            lambda jobs: mutual_info_classif(X > 0, y, discrete_features=True, n_jobs=jobs), threads
        )
        np.testing.assert_allclose(model.scores_, scores, atol=1e-9)
        row(
            threads,
            f"{fast * 1e3:.1f} ms",
            f"{slow:.1f} s",
            f"{slow / fast:,.0f}",
            f"{signs:.1f} s",
            f"{signs / fast:,.0f}",
        )


SECTIONS = {section.__name__: section for section in (pmsvm, icd, kmeans, centrist, selection)}
