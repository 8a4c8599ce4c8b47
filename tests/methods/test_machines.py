from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from weebill.errors import DataError
from weebill.methods import ICD, LRSVM, PmSVM, SparseLSSVM, power_mean_kernel

POWERS = [0, -0.5, -1, -8, -np.inf]


def exact_scores(gram, test_gram, y, C):
    """LIBSVM's hard margin on K + I / 2C is the squared hinge, with a free intercept."""
    ridged = gram + np.eye(len(gram)) / (2 * C)
    machines = (
        SVC(C=1e9, kernel="precomputed", tol=1e-6).fit(ridged, y == k) for k in np.unique(y)
    )
    return np.column_stack([machine.decision_function(test_gram) for machine in machines])


@pytest.mark.parametrize("p", POWERS)
def test_the_kernel_is_its_formula(p):
    X = np.random.default_rng(0).random((6, 70)) * (np.arange(70) % 5 > 0)
    x, z = X[:4, None, np.arange(70) % 5 > 0], X[None, :, np.arange(70) % 5 > 0]
    limits = {0: np.sqrt(x * z), -np.inf: np.minimum(x, z)}
    terms = limits[p] if p in limits else ((x**p + z**p) / 2) ** (1 / p)
    np.testing.assert_allclose(power_mean_kernel(X[:4], X, p), terms.sum(axis=2))
    many = np.tile(X, (50, 1))
    np.testing.assert_allclose(power_mean_kernel(many, p=p), power_mean_kernel(many, many + 0, p))


@pytest.mark.parametrize("p", POWERS)
def test_icd_is_the_exact_svm_on_counts(p, digits):
    X, y, test, _ = (part[:300] for part in digits)
    gram, test_gram = (power_mean_kernel(rows * 100 / 16, X * 100 / 16, p) for rows in (X, test))
    scores = ICD(p, C=0.001, tol=1e-4, random_state=0).fit(X, y).decision_function(test)
    np.testing.assert_allclose(scores, exact_scores(gram, test_gram, y, 0.001), atol=2e-3)


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("empty_columns", [0, 600], ids=["dense", "sparse"])
def test_pmsvm_is_close_to_the_exact_svm(p, empty_columns, digits):
    X, y, test, answers = (part[:300] for part in digits)
    X, test = X / 16, test / 16
    exact = exact_scores(power_mean_kernel(X, p=p), power_mean_kernel(test, X, p), y, 0.1)
    X, test = (np.pad(rows, ((0, 0), (0, empty_columns))) for rows in (X, test))
    machine = PmSVM(p, C=0.1, tol=0.01, random_state=0).fit(X, y)
    assert np.abs(machine.decision_function(test) - exact).mean() < (0.03 if p >= -1 else 0.15)
    assert machine.score(test, answers) >= np.mean(exact.argmax(axis=1) == answers) - 0.01


@pytest.mark.parametrize("machine", [PmSVM, ICD, LRSVM])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_defaults_find_rare_classes_in_any_unit(machine, unit, digits):
    X, y, test, answers = digits
    kept = (y == 0) | (np.arange(len(y)) % 3 == 0)
    assert machine(random_state=0).fit(X[kept] * unit, y[kept]).score(test * unit, answers) > 0.88


@pytest.mark.parametrize(
    ("machine", "factor"), [(PmSVM, 1e6), (ICD, 1e6), (LRSVM, 1e4), (SparseLSSVM, 1e6)]
)
def test_a_freak_row_does_not_flatten_the_rest(machine, factor, digits):
    X, y, test, answers = digits
    X = X.copy()
    X[0] *= factor
    assert machine(random_state=0).fit(X, y).score(test, answers) > 0.93


@pytest.mark.parametrize("machine", [PmSVM, ICD, partial(SparseLSSVM, n_candidates=3)])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_rare_class_with_large_features_of_its_own_is_learned(machine, layout):
    y = np.arange(1006) >= 1000
    X = np.hstack([np.random.default_rng(0).random((1006, 10)), np.outer(y, [20] * 10)])
    for seed in range(6):
        predicted = machine(random_state=seed).fit(layout(X), y).predict(layout(X))
        np.testing.assert_array_equal(predicted, y)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_icd_keeps_features_far_below_or_above_the_others(layout, digits):
    X, y = digits[:2]
    random = np.random.default_rng(0)
    faint = layout(np.hstack([X / 16, 1000 * random.random((600, 3))]))
    gram = power_mean_kernel(faint / 10, faint[:400] / 10, -np.inf)  # on ICD's scale, up to 100
    exact = exact_scores(gram[:400], gram[400:], y[:400], 0.1).argmax(axis=1)
    machine = ICD(C=0.1, random_state=0).fit(faint[:400], y[:400])
    assert machine.score(faint[400:], y[400:]) >= np.mean(exact == y[400:]) > 0.7
    strong = layout(np.column_stack([50 + 50 * (y % 2), random.poisson(1, (600, 200))]) * 1.0)
    assert ICD(random_state=0).fit(strong[:400], y[:400] % 2).score(strong[400:], y[400:] % 2) == 1


@pytest.mark.parametrize("machine", [PmSVM(), ICD()])
def test_features_too_even_to_quantise_are_refused(machine, digits):
    with pytest.raises(DataError, match="MinMaxScaler"):
        machine.fit(digits[0] + 1e4, digits[1])


@pytest.mark.parametrize("kernel", ["chi2", "linear"])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_sparse_lssvm_learns_in_any_unit(kernel, unit, digits):
    X, y, test, answers = (part[:300] for part in digits)
    machine = SparseLSSVM(kernel, random_state=0).fit(X * unit, y)
    assert machine.score(test * unit, answers) > 0.9


def test_sparse_lssvm_keeps_a_ridge_above_float32s_rounding(digits):
    X, y = digits[0][:300] / 7, digits[1][:300]
    assert SparseLSSVM("linear", C=1e12, random_state=0).fit(X, y).score(X, y) > 0.9


def test_a_positive_power_is_refused():
    with pytest.raises(DataError, match="give 0 or less"):
        power_mean_kernel([[1.0, 0.0]], p=1)


@pytest.mark.parametrize("machine", [PmSVM(random_state=0), ICD(random_state=0)])
def test_stored_zeros_and_repeated_entries_mean_what_they_sum_to(machine, digits):
    X, y = digits[:2]
    columns = np.tile(np.arange(64), 2 * len(X))
    halves = sparse.csr_matrix(
        (np.hstack([X, X]).ravel() / 2, columns, np.arange(len(X) + 1) * 128)
    )
    expected = machine.fit(X, y).decision_function(X)
    np.testing.assert_allclose(
        machine.fit(halves, y).decision_function(halves), expected, atol=1e-4
    )


@pytest.mark.parametrize("machine", [PmSVM(), ICD(), LRSVM("chi2"), SparseLSSVM("intersection")])
def test_negative_values_are_refused(machine, digits):
    X, y = digits[0][:50], digits[1][:50]
    with pytest.raises(DataError, match="the lowest is -1"):
        machine.fit(X - 1, y)
    with pytest.raises(DataError, match="the lowest is -1"):
        machine.fit(X, y).predict(X - 1)


@pytest.mark.parametrize(
    "machine", [PmSVM(max_iter=1), ICD(max_iter=1), LRSVM(max_iter=1), SparseLSSVM(max_support=5)]
)
def test_stopping_short_warns(machine, digits):
    with pytest.warns(ConvergenceWarning, match="stopped"):
        machine.fit(digits[0][:200], digits[1][:200])


@pytest.mark.parametrize("correction", [None, "log"])
def test_lrsvm_with_every_sample_as_an_anchor_is_exact(correction, digits):
    X, y = digits[0][:150], digits[1][:150]
    machine = LRSVM(gamma=1e-3, n_components=150, correction=correction, C=1, tol=1e-4).fit(X, y)
    gram = rbf_kernel(X, gamma=1e-3)
    np.testing.assert_allclose(
        machine.decision_function(X), exact_scores(gram, gram, y, 1), atol=2e-3
    )


@pytest.mark.parametrize("correction", [None, "log", "sqrt"])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_lrsvm_with_few_anchors_is_accurate(kernel, correction, digits):
    X, y, test, answers = digits
    machine = LRSVM(kernel, n_components=100, correction=correction, random_state=0)
    assert machine.fit(X, y).score(test, answers) > 0.95


def test_sparse_lssvm_evaluates_its_kernel_a_few_times_over(digits):
    calls = []

    def counted(X, Y):
        calls.append(len(X) * len(Y))
        return rbf_kernel(X, Y, gamma=2e-3)

    machine = SparseLSSVM(counted, random_state=0).fit(*digits[:2])
    assert len(calls) < len(machine.support_) / 10
    assert sum(calls) < 6 * len(digits[0]) * len(machine.support_)


@pytest.mark.parametrize("candidates", [None, 3])
def test_sparse_lssvm_solves_the_system_on_its_support(candidates, digits):
    X, y, test, answers = digits
    machine = SparseLSSVM(gamma=5e-4, n_candidates=candidates, random_state=0).fit(X, y)
    support = machine.support_
    assert len(set(support)) == len(support) < len(X) / 2
    signs = np.where(y[:, None] == np.arange(10), 1.0, -1.0)
    system = rbf_kernel(X[support], gamma=5e-4) + 1 + np.eye(len(support)) / 10
    np.testing.assert_allclose(
        machine.dual_coef_, np.linalg.solve(system, signs[support]), atol=1e-3
    )
    beyond = np.delete(np.abs(machine.decision_function(X) - signs).max(axis=1) > 0.5, support)
    assert not beyond.any()
    assert (
        machine.score(test, answers) >= SVC(C=10, gamma=5e-4).fit(X, y).score(test, answers) - 0.01
    )
