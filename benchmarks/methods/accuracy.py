"""Accuracy and approximation error. Settings are chosen by cross-validation on training data."""

import tempfile
from pathlib import Path
from time import process_time

import numpy as np
from scipy.io import loadmat
from sklearn import kernel_approximation as approximation
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC

import weebill
from benchmarks import classic_sets
from benchmarks.methods.features import Features, Split, encoded, folder, pixels
from benchmarks.table import header, row
from weebill import methods as m
from weebill.methods.checks import dense
from weebill.methods.kernels import default_gamma

SEEDED = {"random_state": 0}


def tuned_svm(split: Split, kernel: str = "linear") -> str:
    """The test accuracy of LIBSVM on vectors of unit length."""
    X, test = (Normalizer().transform(rows) for rows in (split.X, split.test))
    similarity = (
        (lambda A, B: A @ B.T) if kernel == "linear" else lambda A, B: rbf_kernel(A, B, gamma=0.3)
    )
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [1, 10, 100]}).fit(
        similarity(X, X), split.y
    )
    return f"{search.score(similarity(test, X), split.answers):.1%}"


def descriptors(features: Features) -> None:
    header("Set", "Descriptor", "Values", "RBF SVM")
    roots = FunctionTransformer(np.sqrt)
    chosen = {
        ("scene15", 256): [m.SpatialPACT(), m.Centrist(), m.LBP(cells=(2, 2))],
        ("flowers", 160): [m.Centrist((160, 160)), m.MCentrist((160, 160))],
    }
    for (name, size), entries in chosen.items():
        images = pixels(name, size)
        for descriptor in entries:
            steps = [
                "passthrough" if isinstance(descriptor, m.SpatialPACT) else roots,
                StandardScaler(),
            ]
            split = encoded(make_pipeline(descriptor, *steps), images)
            row(name, f"`{descriptor}`", split.X.shape[1], tuned_svm(split, "rbf"))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "scenes.weebill")
        weebill.fit(folder("scene15", "train"), recipe="centrist", max_size="300KB").save(path)
        accuracy = weebill.evaluate(path, folder("scene15", "test")).accuracy
        size = path.stat().st_size
    print(f"\nThe `centrist` recipe on scene15: {accuracy:.1%} in {size / 1e3:.0f} KB.")


def words(features: Features) -> None:
    images = pixels("scene15", 256)
    codebooks = {
        "k-means": KMeans(200),
        "Gaussian mixture": GaussianMixture(200, covariance_type="diag", tol=0.1, reg_covar=0.1),
        "intersection k-means": m.IntersectionKMeans(),
        "one-class SVM codewords": m.OneClassCodewords(),
        "vocabulary tree": m.VocabularyTree(6, 3),
        "randomised kd-trees": m.RandomizedKDTrees(200),
        "random clustering forest": m.RandomClusteringForest(2, 100),
    }
    encoders = {name: m.BagOfWords(codebook=book, **SEEDED) for name, book in codebooks.items()}
    encoders["k-means, dense SIFT"] = m.BagOfWords(m.DenseSIFT(), KMeans(200), **SEEDED)
    encoders["k-means, ORB"] = m.BagOfWords(m.ORB(), KMeans(200), **SEEDED)
    encoders["VLAD"], encoders["Fisher vector"] = m.VLAD(**SEEDED), m.FisherVector(**SEEDED)
    header("Encoding", "Values", "Learning", "An image", "Accuracy")
    for name, encoder in encoders.items():
        start = process_time()
        encoder.fit(images.X, images.y)
        fitted = process_time()
        split = images._replace(X=encoder.transform(images.X), test=encoder.transform(images.test))
        each = (process_time() - fitted) / (len(split.X) + len(split.test))
        if isinstance(encoder, m.BagOfWords):
            accuracy = (
                f"{m.ICD(**SEEDED).fit(split.X, split.y).score(split.test, split.answers):.1%}"
            )
        else:
            accuracy = tuned_svm(split)
        row(
            name,
            f"{split.X.shape[1]:,}",
            f"{fitted - start:.1f} s",
            f"{each * 1e3:.1f} ms",
            accuracy,
        )


def nystroem(features: Features) -> None:
    sets = {name: classic_sets.load(name)[0] / 255 for name in ("USPS", "COIL20")}
    counts = dense(loadmat(folder("classic", "Caltech10_SURF_L10.mat"))["fts"])
    sets["Caltech10 words"] = counts / counts.sum(axis=1, keepdims=True)
    variants = {
        "Random, log": ("random", "log"),
        "Random, sqrt": ("random", "sqrt"),
        "Adaptive": ("adaptive", None),
        "k-means": ("kmeans", None),
        "k-means, log": ("kmeans", "log"),
    }
    header("Set", "Anchors", "scikit-learn", *variants)
    for name, samples in sets.items():
        X = samples.reshape(len(samples), -1)
        gamma = default_gamma(X, "rbf")
        exact = rbf_kernel(X, gamma=gamma)
        for count in (20, 100):
            shared = {"gamma": gamma, "n_components": count}
            models = [approximation.Nystroem(**shared)]
            models += [m.Nystroem(anchors=a, correction=c, **shared) for a, c in variants.values()]
            row(name, count, *(f"{_mean_error(model, X, exact):.4f}" for model in models))


def _mean_error(mapping, X: np.ndarray, exact: np.ndarray) -> float:
    mapped = (mapping.set_params(random_state=seed).fit_transform(X) for seed in range(5))
    return np.mean([np.linalg.norm(Z @ Z.T - exact) for Z in mapped]) / np.linalg.norm(exact)


def machines(features: Features) -> None:
    X, y, test, answers = features.gtsrb_hog()
    X, y, test, answers = X[::10], y[::10], test[::4], answers[::4]
    gamma = default_gamma(X, "rbf")
    skewedness = (8 * gamma) ** -0.5  # gives that kernel about the RBF kernel's width

    def mapped(mapping, C: float):
        return make_pipeline(mapping, LinearSVC(C=C, tol=0.1, dual=True, **SEEDED))

    models = {
        "linear, LIBLINEAR": mapped("passthrough", 0.01),
        "chi-squared, `AdditiveChi2Sampler`": mapped(approximation.AdditiveChi2Sampler(), 0.01),
        "chi-squared, `PmSVM`": m.PmSVM(n_threads=1, **SEEDED),
        "skewed chi-squared, `SkewedChi2Sampler`": mapped(
            approximation.SkewedChi2Sampler(skewedness=skewedness, n_components=2000, **SEEDED), 1
        ),
        "intersection, `VedaldiZisserman`": mapped(m.VedaldiZisserman(), 0.01),
        "intersection, `MajiBerg`": mapped(m.MajiBerg(), 0.01),
        "intersection, `PmSVM`": m.PmSVM(-np.inf, n_threads=1, **SEEDED),
        "RBF, exact, LIBSVM": SVC(C=10, gamma=gamma, tol=0.1),
        "RBF, `RBFSampler`": mapped(
            approximation.RBFSampler(gamma=gamma, n_components=2000, **SEEDED), 1
        ),
        "RBF, `LRSVM`, 1,000 anchors": m.LRSVM(n_components=1000, n_threads=1, **SEEDED),
        "RBF, `SparseLSSVM`": m.SparseLSSVM(**SEEDED),
    }
    header("Kernel and method", "Fit", "Accuracy")
    for name, model in models.items():
        start = process_time()
        model.fit(X, y)
        row(name, f"{process_time() - start:.1f} s", f"{model.score(test, answers):.1%}")


def fisher(features: Features) -> None:
    split = features.scene15_fisher()
    print(f"Uncompressed: {split.X[0].nbytes:,} bytes, {tuned_svm(split)}.\n")
    compressors = {
        "1-bit selection": m.MISelection(n_threads=1),
        "mRMR": m.MRMR(n_threads=1),
        "CMIM": m.CMIM(n_threads=1),
        "PQ": m.PQ(**SEEDED),
        "ITQ": m.ITQ(n_iter=10, **SEEDED),
        "BPBC": m.BPBC(n_rows=32, **SEEDED),
        "PCA": m.PCA(**SEEDED),
    }
    header("Method", "Compression", "Bytes", "Learning", "Encoding an image", "Accuracy")
    for name, compressor in compressors.items():
        for ratio in (32, 64, 128):
            start = process_time()
            compressor.set_params(code_bytes=split.X[0].nbytes // ratio).fit(split.X, split.y)
            fitted = process_time()
            codes = compressor.encode(split.test)
            each = (process_time() - fitted) / len(codes)
            decoded = split._replace(X=compressor.transform(split.X), test=compressor.decode(codes))
            row(
                name,
                ratio,
                codes.shape[1],
                f"{fitted - start:.2f} s",
                f"{each * 1e6:.0f} µs",
                tuned_svm(decoded),
            )


SECTIONS = {
    section.__name__: section for section in (descriptors, words, nystroem, machines, fisher)
}
