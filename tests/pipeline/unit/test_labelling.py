from dataclasses import replace

import numpy as np
import pytest

from mvpipe.pipeline.labelling import audit, suggestion
from mvpipe.pipeline.labelling.audit import find_doubtful_labels, predict_held_out
from mvpipe.pipeline.labelling.pool import Pool
from mvpipe.pipeline.labelling.suggestion import NOISE_VARIANCE, suggest_parts

CLASS_SIZES = [120, 40, 16, 8, 8, 8]
LABELS = np.repeat(list("abcdef"), CLASS_SIZES).tolist()


def create_pool(descriptors, names, roots=None):
    rows = np.arange(len(names))
    roots = rows if roots is None else roots
    return Pool.from_descriptors(list(map(str, rows)), names, roots, descriptors.astype(np.float32))


def get_rows(results):
    return [int(result.id) for result in results]


@pytest.fixture(scope="module")
def descriptors():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(len(CLASS_SIZES), 24)).repeat(CLASS_SIZES, 0)
    return centres + 0.3 * rng.normal(size=centres.shape)


def test_suggestions_without_labels_cover_small_classes(descriptors):
    suggestions = suggest_parts(create_pool(descriptors, [""] * len(LABELS)), 15)
    assert {LABELS[row] for row in get_rows(suggestions)} == set(LABELS)
    assert {result.label for result in suggestions} == {None}


def test_unlabelled_class_is_suggested_first_and_guesses_are_right(descriptors):
    names = [label if row % 4 == 0 and label != "b" else "" for row, label in enumerate(LABELS)]
    suggestions = suggest_parts(create_pool(descriptors, names), 1000)
    assert sorted(get_rows(suggestions)) == [row for row, name in enumerate(names) if not name]
    assert LABELS[int(suggestions[0].id)] == "b"
    guesses = [(LABELS[int(result.id)], result.label) for result in suggestions]
    assert ("b", None) in guesses
    assert np.mean([guess == label for label, guess in guesses if label != "b"]) > 0.95


def test_greedy_selection_matches_dense_gaussian_process(monkeypatch):
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(30, 8)) / 3, rng.random(30)
    covariance, expected = points @ points.T, []
    for _ in range(12):
        gains = weights @ covariance**2 / (covariance.diagonal() + NOISE_VARIANCE)
        gains[expected] = -1
        expected.append(row := gains.argmax())
        column = covariance[row]
        covariance = covariance - np.outer(column, column) / (column[row] + NOISE_VARIANCE)
    assert suggestion._select_greedily(points, weights, 12) == expected
    monkeypatch.setattr(suggestion, "MAX_GREEDY_COUNT", 5)
    selected = suggestion._select_greedily(points, weights, 99)
    assert selected[:6] == expected[:6] and sorted(selected) == list(range(30))


def test_held_out_prediction_matches_refitted_ridge_regression():
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(12, 20)) / 4, rng.random((12, 3))
    for row, actual in enumerate(predict_held_out(points, targets)):
        others, other_targets = np.delete(points, row, 0), np.delete(targets, row, 0)
        weights = np.linalg.solve(
            others @ others.T + audit.NOISE_VARIANCE * np.eye(11), other_targets
        )
        np.testing.assert_allclose(actual, points[row] @ others.T @ weights, atol=1e-4)


def test_audit_ranks_the_flipped_labels_first(descriptors):
    pool, flipped = create_pool(descriptors, LABELS), {3: "f", 50: "b", 130: "a", 199: "c"}
    assert find_doubtful_labels(pool, None) == []
    noisy = replace(pool, names=[flipped.get(row, label) for row, label in enumerate(LABELS)])
    results = find_doubtful_labels(noisy, len(flipped))
    assert {3, 50} <= set(get_rows(find_doubtful_labels(noisy, None))) <= flipped.keys()
    actual = {int(result.id): (result.label, result.suggested_label) for result in results}
    assert actual == {row: (label, LABELS[row]) for row, label in flipped.items()}
    scores = [result.score for result in find_doubtful_labels(noisy, 9)]
    assert len(scores) == 9 and scores == sorted(scores, reverse=True)


def test_copies_do_not_support_each_other(descriptors):
    names = ["f", *LABELS[1:]]
    (expected,) = find_doubtful_labels(create_pool(descriptors, names), None)
    roots = np.r_[np.arange(len(names)), [0] * 20]
    results = find_doubtful_labels(create_pool(descriptors[roots], names + ["f"] * 20, roots), None)
    assert [result.score for result in results] == pytest.approx([expected.score] * 21)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("scale", [0, 1], ids=["equal", "distinct"])
def test_tiny_pools_give_finite_results(descriptors, count, scale):
    pool = create_pool(scale * descriptors[:count], [""] * count)
    assert sorted(get_rows(suggest_parts(pool, 20))) == list(range(count))
    labelled = replace(pool, names=list("abcde")[:count])
    assert suggest_parts(labelled, 20) == []
    scores = [result.score for result in find_doubtful_labels(labelled, 20)]
    assert len(scores) == count * (count > 1) and np.isfinite(scores).all()
