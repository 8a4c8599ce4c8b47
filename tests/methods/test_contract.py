"""What every estimator owes its users. Exporting one without enrolling it here fails a test."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

from weebill import methods as m
from weebill.errors import DataError

SIZE = (96, 96)
ON_ROWS = [
    m.DFE(alpha=0.5, beta=0.5, gamma=0.5, shrinkage=0.3),
    m.JGLDA(),
    m.LADA(),
    m.PmSVM(),
    m.ICD(),
    m.LRSVM(n_components=20, anchors="random"),
    m.SparseLSSVM(tol=0.9),
    m.Nystroem(n_components=20, anchors="adaptive", correction="log"),
    m.VedaldiZisserman(),
    m.MajiBerg(),
    m.IntersectionKMeans(3),
    m.OneClassCodewords(3),
    m.VocabularyTree(3, 1),
    m.RandomizedKDTrees(3),
    m.RandomClusteringForest(2, 4),
    m.PQ(8, bits=4),
    m.OPQ(8, bits=4, n_iter=1),
    m.ITQ(4, n_iter=5),
    m.BPBC(8),
    m.PCA(8),
    m.PLS(4),
    m.ProjectionCode(m.JGLDA()),
    m.MISelection(4),
    m.MRMR(4),
    m.CMIM(4),
]
ON_IMAGES = [
    m.GradientHistograms(SIZE, (1, 1)),
    m.Centrist(SIZE),
    m.MCentrist(SIZE),
    m.LBP(SIZE),
    m.SpatialPACT(SIZE, levels=1),
    m.PretrainedFeatures(size=SIZE),
    m.BagOfWords(m.DenseCentrist(SIZE), m.IntersectionKMeans(8), levels=1, random_state=0),
    m.VLAD(m.DenseSIFT(SIZE, 16), 2, n_components=8, random_state=0),
    m.FisherVector(m.DenseCentrist(SIZE), 2, n_components=8, random_state=0),
]
PARTS = {"DenseCentrist", "DenseSIFT", "ORB", "GroupedFolds", "related_groups", "power_mean_kernel"}
NEGATIVE_BLOBS = {"check_clustering": "it clusters negative values, whatever the tags say"}


def name(estimator):
    return type(estimator).__name__


def seeded(estimator, **more):
    wanted = {"random_state": 0, **more}
    known = estimator.get_params()
    return clone(estimator).set_params(**{key: wanted[key] for key in wanted if key in known})


def output(estimator, X):
    method = next(n for n in ("decision_function", "transform", "predict") if hasattr(estimator, n))
    result = getattr(estimator, method)(X)
    return result.toarray() if sparse.issparse(result) else result


def test_every_export_is_enrolled():
    assert {*map(name, ON_ROWS + ON_IMAGES), *PARTS} == set(m.__all__)


def test_dfe_needs_no_heavy_library():
    script = "import sys; from weebill.methods import DFE; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "weebill.methods.dfe" in loaded.split()
    assert not {"faiss", "numba", "torch"} & set(loaded.split())


def test_an_unknown_name_lists_the_known():
    with pytest.raises(AttributeError, match="PmSVM"):
        _ = m.PMSVM


@pytest.mark.parametrize("estimator", ON_ROWS, ids=name)
def test_scikit_learns_checks(estimator):
    excused = NEGATIVE_BLOBS if get_tags(estimator).input_tags.positive_only else {}
    check_estimator(estimator, expected_failed_checks=excused, on_skip=None)


@pytest.mark.parametrize("estimator", ON_ROWS, ids=name)
def test_float32_threads_and_sparse_input(estimator, digits):
    X, y = digits[0][:200], digits[1][:200]
    expected = output(seeded(estimator, n_threads=1).fit(X, y), X)
    assert expected.dtype == (np.float32 if expected.dtype.kind == "f" else np.intp)
    threaded = output(seeded(estimator, n_threads=3).fit(X, y), X)
    np.testing.assert_array_equal(threaded, expected)
    if get_tags(estimator).input_tags.sparse:
        compressed = sparse.csr_matrix(X)
        result = output(seeded(estimator).fit(compressed, y), compressed)
        np.testing.assert_allclose(result, expected, atol=2e-3)


@pytest.mark.parametrize(
    "estimator", [e for e in ON_ROWS if is_classifier(e) or hasattr(e, "transform")], ids=name
)
def test_in_a_grid_search(estimator, digits):
    X, y = digits[0][:300], digits[1][:300]
    steps = [] if is_classifier(estimator) else [KNeighborsClassifier(1)]
    pipeline = make_pipeline(seeded(estimator), *steps)
    key, value = next(iter(estimator.get_params(deep=False).items()))
    search = GridSearchCV(pipeline, {f"{name(estimator).lower()}__{key}": [value]}, cv=2)
    assert search.fit(X, y).best_score_ > 0.7


@pytest.mark.parametrize("estimator", ON_ROWS, ids=name)
def test_one_class_is_refused_where_labels_matter(estimator, digits):
    X = digits[0][:40]
    if get_tags(estimator).target_tags.required:
        with pytest.raises(DataError, match="one class"):
            clone(estimator).fit(X, np.zeros(40, int))
    else:
        assert np.isfinite(output(seeded(estimator).fit(X), X)).all()


@pytest.mark.parametrize("estimator", ON_ROWS, ids=name)
def test_degenerate_data_gives_a_finite_result_or_a_clear_error(estimator):
    y, rows = np.arange(12) % 2, np.random.default_rng(0).random((12, 8))
    cases = {
        "zeros": 0 * rows,
        "constant": np.full((12, 8), 0.3, np.float32),
        "one row": rows[:1],
        "two rows": rows[:2],
        "one point a class": rows[y],
        "equal classes": rows[np.arange(12) // 2],
        "one varying feature": rows * np.eye(8)[0],
    }
    refused = set()
    for case, X in cases.items():
        try:
            fitted = seeded(estimator).fit(X, y[: len(X)])
        except DataError:
            refused.add(case)
        else:
            assert np.isfinite(output(fitted, np.vstack([X, rows]))).all(), case
    assert refused <= {"zeros", "constant", "one row", "equal classes"}


@pytest.mark.parametrize("estimator", ON_IMAGES, ids=name)
def test_one_image_is_not_read_as_a_list_of_its_rows(estimator, textures):
    image = textures[0][0]
    fitted = clone(estimator).fit(textures[0][:2])
    for lone in (image, image[..., 0], Image.fromarray(image), "photo.jpg"):
        for step in (fitted.transform, clone(estimator).fit_transform):
            with pytest.raises(DataError, match="takes a list of images"):
                step(lone)


def test_a_descriptor_names_an_empty_list():
    with pytest.raises(DataError, match="received no images"):
        m.Centrist().transform([])


@pytest.mark.parametrize("estimator", ON_IMAGES, ids=name)
def test_image_descriptors(estimator, textures, request):
    images, labels = textures
    if isinstance(estimator, m.PretrainedFeatures):
        estimator = clone(estimator).set_params(backbone=request.getfixturevalue("small_backbone"))
    grid = {"kneighborsclassifier__n_neighbors": [1]}
    search = GridSearchCV(make_pipeline(estimator, KNeighborsClassifier()), grid, cv=2)
    assert search.fit(list(images), labels).best_score_ > 0.6

    fitted = search.best_estimator_[0]
    features = fitted.transform(images)
    assert features.dtype == np.float32
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_allclose(restored.transform(images[3:4]), features[3:4], atol=1e-4)
    odd_ones = [np.zeros((50, 70, 3), np.uint8), images[0, :40, :, 0]]
    assert np.isfinite(fitted.transform(odd_ones)).all()
