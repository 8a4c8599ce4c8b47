import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from weebill.model.classes import Classes
from weebill.model.codes import Quantizer
from weebill.model.manifest import Exit, Thresholds
from weebill.model.matching import Matcher, answer, answers, judge
from weebill.model.projection import Projection
from weebill.model.search import Examples

QUANTIZER = Quantizer((0.0,) * 8, (1.5,) + (1.0,) * 7, tuple(range(8)) * 4)
LENIENT = Thresholds(0.1, 0, -1, -1, 0.9)


def setting(weight=0.0, blanks=()):
    generator = np.random.default_rng(0)
    labels = np.arange(8) % 4
    examples, queries = (generator.standard_normal((n, 8), np.float32) for n in (8, 30))
    classes = Classes.empty([8]).updated([str(label) for label in labels], [examples])
    return classes, Exit(1, QUANTIZER, blanks, weight, (), ()), examples, labels, queries


@pytest.mark.parametrize("columns", [4, 8])
@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_probabilities_follow_the_stated_rule(columns, weight):
    classes, exit_, examples, labels, queries = setting(weight)
    units = examples[:, 1:] / np.linalg.norm(examples[:, 1:], axis=1, keepdims=True)
    prototypes = np.array([units[labels == label].mean(axis=0) for label in range(4)])
    to_prototypes, to_examples = (
        1 - cdist(queries[:, 1:columns], points[:, : columns - 1], "cosine")
        for points in (prototypes, units)
    )
    nearest = np.column_stack([to_examples[:, labels == label].max(axis=1) for label in range(4)])
    expected = softmax(((1 - weight) * to_prototypes + weight * nearest) / 0.1, axis=1)
    neighbours = Examples(examples, labels).neighbours(queries[:, :columns])
    scores = Matcher(classes, 0, exit_, columns).scores(queries[:, :columns], neighbours)
    np.testing.assert_allclose(judge(scores, LENIENT).probabilities, expected, atol=1e-4)


def test_a_blank_wins_only_above_its_bar():
    classes, exit_, *_ = setting(blanks=((0, 0, 0, 0, 0, 0, 114),))
    queries = np.zeros((2, 8), np.float32)
    queries[:, 6:] = [[0.1, 1], [0.7, 1]]  # cosines of 0.995 and 0.82, against a bar of 0.9
    verdicts = judge(Matcher(classes, 0, exit_, 8).scores(queries), LENIENT)
    blank, other = answers(verdicts, classes.names, 0, 3)
    assert (blank.label, blank.confidence, len(blank.top)) == (None, 0, 3)
    assert (other.label, other.confidence) == other.top[0]


def test_taking_examples_away_undoes_adding_them():
    classes, _, _, _, queries = setting()
    labels = ["1", "new"] * 15
    restored = classes.updated(labels, [queries]).updated(labels, [queries], sign=-1)
    assert restored.names == classes.names
    np.testing.assert_allclose(restored.sums[0], classes.sums[0], atol=1e-9)


@pytest.mark.parametrize("top", [1, 3, 40])
def test_a_bare_query_gets_its_answer_in_a_batch(top):
    generator = np.random.default_rng(1)
    examples, queries = (generator.standard_normal((n, 8), np.float32) for n in (30, 200))
    queries[:, 0] *= 4  # past the range of familiarity, on both sides
    classes = Classes.empty([8]).updated([str(n) for n in range(30)], [examples])
    blanks = (0, 0, 0, 0, 0, 0, 60), (0, 0, 0, 0, 0, 90, 0)
    matcher = Matcher(classes, 0, Exit(1, QUANTIZER, blanks, 0, (), ()), 8)
    thresholds = Thresholds(0.05, 0.05, 0.5, 0.6, 0.7)
    scores = matcher.scores(queries)
    together = answers(judge(scores, thresholds), classes.names, 0, top)
    assert scores.blank.any()
    assert len({(given.label is None, given.sure) for given in together}) == 3
    for query, expected in zip(queries, together, strict=True):
        verdict = judge(matcher.scores(query), thresholds)
        alone = answer(verdict, classes.names, 0, top)
        assert (alone.label, alone.sure) == (expected.label, expected.sure)
        assert [c.label for c in alone.top] == [c.label for c in expected.top]
        assert dict(alone.top) == pytest.approx(dict(expected.top), abs=1e-5)


def test_a_class_outside_the_shortlist_never_ties_with_a_far_one_in_it():
    classes, exit_, _, _, queries = setting()
    matcher, sharp = Matcher(classes, 0, exit_, 8), LENIENT._replace(temperature=0.001)
    excluded = np.array([True, True, False, False])
    given = answers(judge(matcher.scores(queries, None, excluded), sharp), classes.names, 0, 2)
    assert any(one.top[1].score == 0 for one in given)
    assert {candidate.label for one in given for candidate in one.top} == {"2", "3"}


@pytest.mark.parametrize(("columns", "gist"), [(10, 0), (40, 900), (200, 300), (500, 0)])
def test_a_projection_is_its_matrix_product_alone_and_in_a_batch(columns, gist):
    generator = np.random.default_rng(2)
    weights, features = (generator.standard_normal((n, 1000), np.float32) for n in (columns, 300))
    weights[1:, 1000 - gist :] = 0
    projection = Projection(weights, np.ones(columns, np.float32))
    expected = features.astype(float) @ weights.T + 1
    np.testing.assert_allclose(projection(features), expected, atol=1e-3)
    np.testing.assert_allclose(projection(features[:3]), expected[:3], atol=1e-3)
    np.testing.assert_allclose(projection(features[0]), expected[0], atol=1e-3)
    np.testing.assert_array_equal(projection.weights, weights)


def test_prototypes_are_the_sums_of_their_examples_however_many():
    generator = np.random.default_rng(3)
    rows, embeddings = generator.integers(0, 7, 1300), generator.normal(size=(1300, 8))
    classes = Classes.empty([8]).updated(list(map(str, rows)), [embeddings.astype(np.float32)])
    embeddings[:, 1:] /= np.linalg.norm(embeddings[:, 1:], axis=1, keepdims=True)
    np.testing.assert_allclose(classes.sums[0], np.eye(7)[rows].T @ embeddings, atol=1e-4)
