import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.feature_selection import mutual_info_classif
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import KNeighborsClassifier

from weebill import methods as m
from weebill.errors import DataError

COMPRESSORS = [
    m.PQ(random_state=0),
    m.OPQ(n_iter=2, random_state=0),
    m.ITQ(random_state=0),
    m.BPBC(random_state=0),
    m.PCA(random_state=0),
    m.PLS(),
    m.ProjectionCode(m.JGLDA(20)),
    m.MISelection(),
    m.MRMR(),
    m.CMIM(),
]
each_compressor = pytest.mark.parametrize("compressor", COMPRESSORS, ids=lambda c: type(c).__name__)


@pytest.fixture(scope="module")
def signed():
    """Features that tell more and less about four classes, with near-copies among them."""
    random = np.random.default_rng(0)
    y = random.integers(4, size=333)
    X = random.normal(size=(4, 24))[y] * np.linspace(0, 2, 24) + random.normal(size=(333, 24))
    return np.hstack([X, X[:, -8:] + random.normal(size=(333, 8)) / 10]).astype(np.float32), y


@each_compressor
@pytest.mark.parametrize("code_bytes", [5, 7])
def test_codes_fill_their_bytes_and_keep_the_classes(compressor, code_bytes, digits):
    X, y, test, answers = digits
    compressor = clone(compressor).set_params(code_bytes=code_bytes).fit(X, y)
    codes = compressor.encode(test)
    assert (codes.dtype, codes.shape) == (np.uint8, (len(test), code_bytes))
    np.testing.assert_array_equal(compressor.decode(codes), compressor.transform(test))
    nearest = KNeighborsClassifier(1).fit(compressor.transform(X), y)
    assert nearest.score(compressor.decode(codes), answers) > 0.8
    with pytest.raises(DataError, match=f"rows of {code_bytes} bytes"):
        compressor.decode(codes[:, 1:])


@each_compressor
def test_six_samples_give_a_smaller_sound_code_in_silence(compressor, digits, capfd):
    X, y = digits[0][:6], np.arange(6) % 3
    compressor = clone(compressor).set_params(code_bytes=100).fit(X, y)
    codes = compressor.encode(X)
    assert codes.shape[1] == compressor.code_bytes_ <= 100
    assert len(np.unique(codes, axis=0)) >= 3
    assert capfd.readouterr() == ("", "")


def test_pls_keeps_the_columns_that_the_data_can_give():
    y = np.arange(40) % 2
    X = np.outer(y + np.linspace(0, 1, 40), np.eye(8)[2])
    code = m.PLS(4).fit(X, y)
    assert abs(np.corrcoef(code.transform(X)[:, 0], X[:, 2])[0, 1]) > 0.999
    assert m.PLS(4).fit(np.eye(8)[y], y).code_bytes_ == 1
    with pytest.raises(DataError, match="the same mean"):
        m.PLS().fit(np.ones((40, 8)), y)


def test_pq_is_lossless_when_each_sample_can_have_a_centroid(digits):
    X = digits[0][:16, :61]
    np.testing.assert_allclose(m.PQ(4).fit_transform(X), X, atol=0.05)


def test_pq_is_as_close_far_from_the_origin(digits):
    near, far = (
        np.abs(m.PQ(2, bits=4, random_state=0).fit_transform(X) - X).mean()
        for X in (digits[0], digits[0] + 1e5)
    )
    assert far < 1.05 * near


def test_opq_gains_from_its_rotation():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 4)) @ random.normal(size=(4, 16))
    plain, rotated = (
        ((kind(2, bits=4, random_state=0).fit_transform(X) - X) ** 2).mean()
        for kind in (m.PQ, m.OPQ)
    )
    assert rotated < plain / 2


def test_rounds_of_bpbc_and_itq_move_samples_away_from_zero(digits):
    X = digits[0]

    def bilinear(rounds):
        model = m.BPBC(2, n_rows=8, n_iter=rounds, random_state=0).fit(X)
        projection = np.kron(model.left_, model.right_)
        np.testing.assert_allclose(projection.T @ projection, np.eye(16), atol=1e-5)
        assert np.mean(model.transform(X) == np.sign((X - model.mean_) @ projection)) > 0.999
        return np.abs((X - model.mean_) @ projection).mean()

    def iterative(rounds):
        model = m.ITQ(2, n_iter=rounds, random_state=0).fit(X)
        return np.abs((X - model.mean_) @ model.components_.T).mean()

    assert bilinear(1) < bilinear(10)
    assert iterative(1) < iterative(50)


def test_scores_are_the_mutual_information_of_signs(signed):
    X, y = signed
    selection = m.MISelection(1).fit(X, y)
    expected = mutual_info_classif(X > 0, y, discrete_features=True)
    np.testing.assert_allclose(selection.scores_, expected, atol=1e-12)
    np.testing.assert_array_equal(selection.transform(X), np.sign(X[:, np.argsort(-expected)[:8]]))


def test_batches_sorted_by_class_give_the_same_scores(signed):
    X, y = signed
    streamed = m.MISelection().partial_fit(X[y == 3], y[y == 3])
    with pytest.raises(DataError, match="one class"):
        streamed.encode(X)
    for label in (1, 0, 2):
        streamed.partial_fit(X[y == label], y[y == label])
    np.testing.assert_allclose(streamed.scores_, m.MISelection().fit(X, y).scores_)


def test_features_of_one_sign_are_cut_at_their_mean(signed):
    X, y = signed
    centred = m.MISelection().fit(X - X.mean(axis=0), y)
    np.testing.assert_allclose(m.MISelection().fit(X + 50, y).scores_, centred.scores_, atol=5e-3)
    stray = np.column_stack([X + 50, X[:, 0]])  # one signed feature doesn't decide for the rest
    np.testing.assert_allclose(
        m.MISelection().fit(stray, y).scores_[:-1], centred.scores_, atol=5e-3
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_memory_map_is_never_loaded_whole(dtype, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "features.npy", "w+", dtype, (20_000, 1000))
    y = np.arange(len(X)) % 2
    X[:, 7] = y - 0.5
    m.MISelection().fit(X[:10], y[:10])  # compiles
    tracemalloc.start()
    selection = m.MISelection(n_threads=2).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert selection.selected_[0] == 7
    assert selection.scores_[7] == pytest.approx(np.log(2))
    assert peak < X.nbytes / 8
    X[-3, 5] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        selection.fit(X, y)


def greedy(bits, merit):
    chosen = []
    while len(chosen) < 8:
        chosen.append(
            max(
                (j for j in range(len(bits)) if j not in chosen),
                key=lambda j: merit(bits[j], bits[chosen]),
            )
        )
    return chosen


def test_mrmr_follows_its_definition(signed):
    X, y = signed

    def merit(bit, chosen):
        shared = sum(mutual_info_score(bit, other) for other in chosen)
        return mutual_info_score(bit, y) - shared / max(len(chosen), 1)

    assert m.MRMR(1).fit(X[:, 16:], y).selected_.tolist() == greedy(X[:, 16:].T > 0, merit)


def test_cmim_follows_its_definition(signed):
    X, y = signed

    def merit(bit, chosen):
        given = [
            mutual_info_score(2 * bit + other, y) - mutual_info_score(other, y) for other in chosen
        ]
        return min([mutual_info_score(bit, y), *given])

    assert m.CMIM(1).fit(X[:, 16:], y).selected_.tolist() == greedy(X[:, 16:].T > 0, merit)
