import math

import h5py
import numpy as np
import pytest
from scipy.stats import binomtest

from mvpipe.data import MvpipeError
from mvpipe.models import retrieval, shrec
from mvpipe.models.metrics import (
    compute_accuracy_metrics,
    compute_confusion_matrix,
    compute_wilson_interval,
)
from mvpipe.models.retrieval import (
    compute_mean_descriptors,
    compute_modelnet_scores,
    compute_psb_scores,
)


def make_tied_descriptors(seed, count=90):
    """Return unit descriptors whose distances are exact and often tied."""
    rng = np.random.default_rng(seed)
    return rng.choice([-0.25, 0.25], (count, 16)).astype(np.float32), rng


def sort_by_distance(descriptors, query, rows):
    return sorted(
        rows, key=lambda row: (np.square(descriptors[row] - descriptors[query]).sum(), row)
    )


def test_accuracy_and_confusion_matrix():
    labels, predicted = np.array([0, 0, 0, 2, -1]), np.array([0, 0, 1, 2, 1])
    expected = {"accuracy": 3 / 4, "class_accuracy": 5 / 6}
    assert compute_accuracy_metrics(labels, predicted) == pytest.approx(expected)
    assert compute_confusion_matrix(labels, predicted, 3).tolist() == [
        [2, 1, 0],
        [0, 0, 0],
        [0, 0, 1],
    ]
    assert compute_accuracy_metrics(labels[:0], predicted[:0]) == {}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gallery", [range(90), range(40), range(40, 90)], ids=str)
def test_scores_match_their_definitions(monkeypatch, seed, gallery):
    monkeypatch.setattr(retrieval, "BLOCK_ELEMENTS", 700)
    descriptors, rng = make_tied_descriptors(seed)
    labels = np.r_[9, -1, rng.integers(4, size=88)]  # a class of one, and no label
    expected, curves = [], []
    for query in range(2, 40):
        ranked = sort_by_distance(descriptors, query, set(gallery) - {query, 1})
        hits = [labels[row] == labels[query] for row in ranked]
        c, ranks = sum(hits), [rank for rank, hit in enumerate(hits, 1) if hit]
        p, r = sum(hits[:32]) / 32, sum(hits[:32]) / c
        dcg = hits[0] + sum(1 / math.log2(rank) for rank in ranks if rank > 1)
        precisions = [sum(hits[:rank]) / rank for rank in ranks]
        expected.append(
            {
                "nearest_neighbour": hits[0],
                "first_tier": sum(hits[:c]) / c,
                "second_tier": sum(hits[: 2 * c]) / c,
                "e_measure": 2 / (1 / p + 1 / r) if p else 0,
                "dcg": dcg / (1 + sum(1 / math.log2(rank) for rank in range(2, c + 1))),
                "map": np.mean(precisions),
            }
        )
        curves.append([max(precisions[math.ceil(k * c / 20) - 1 :]) for k in range(1, 21)])
    means = {key: np.mean([scores[key] for scores in expected]) for key in expected[0]}
    arguments = descriptors, labels, np.arange(40), np.array(gallery)
    assert compute_psb_scores(*arguments).metrics == pytest.approx(means)
    scores = compute_modelnet_scores(*arguments)
    assert scores.metrics == pytest.approx({"map": means["map"]})
    np.testing.assert_allclose(scores.precision, np.mean(curves, 0))


def test_no_relevant_shapes_gives_no_scores_and_nan_is_rejected():
    descriptors, rows = make_tied_descriptors(0, 3)[0], np.arange(3)
    for queries, gallery in [(rows, rows), (rows[:0], rows), (rows, rows[:0])]:
        assert compute_psb_scores(descriptors, rows, queries, gallery).metrics == {}
    assert shrec.compute_shrec_scores(shrec.iter_ranked_lists(descriptors[:0], 1), [], []) == {}
    with pytest.raises(MvpipeError, match="NaN"):
        compute_modelnet_scores(descriptors * np.nan, 0 * rows, rows, rows)


def test_mean_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(retrieval, "BLOCK_ELEMENTS", 100)
    features = np.random.default_rng(0).normal(3, 1, (11, 4, 8)).astype(np.float16)
    with h5py.File(tmp_path / "features.h5", "w") as file:
        descriptors, centre = compute_mean_descriptors(
            file.create_dataset("features", data=features)
        )
    centred = features.astype(float).mean(1) - features.astype(float).mean((0, 1))
    np.testing.assert_allclose(
        descriptors, centred / np.hypot.reduce(centred, 1)[:, None], atol=1e-5
    )
    np.testing.assert_array_equal(
        compute_mean_descriptors(features[4:5], centre)[0], descriptors[4:5]
    )
    assert np.linalg.norm(compute_mean_descriptors(features[:1])[0]) == pytest.approx(1)


def test_mean_descriptors_are_independent_of_rows_outside_centre_rows():
    features, train_rows = np.random.default_rng(0).normal(size=(9, 2, 4)), np.arange(0, 9, 2)
    descriptors, centre = compute_mean_descriptors(features, centre_rows=train_rows)
    np.testing.assert_allclose(centre, features[train_rows].mean((0, 1)), atol=1e-6)
    features[1] += 100
    changed = compute_mean_descriptors(features, centre_rows=train_rows)[0]
    np.testing.assert_array_equal(np.delete(changed, 1, 0), np.delete(descriptors, 1, 0))
    assert not compute_mean_descriptors(features, centre_rows=[])[1].any()


@pytest.mark.parametrize("counts", [(0, 1), (1, 1), (8, 8), (31, 36), (2214, 2386)], ids=str)
def test_wilson_interval_matches_scipy(counts):
    for confidence in (0.95, 0.8):
        expected = binomtest(*counts).proportion_ci(confidence, "wilson")
        assert compute_wilson_interval(*counts, confidence) == pytest.approx(tuple(expected))
    assert compute_wilson_interval(0, 0) == (0, 1)


def test_shrec_worked_example():
    labels, subclasses = list("AAAABB"), ["a1", "a1", "A", "a2", "B", "B"]
    lists = [(np.array(rows), None) for rows in ([0, 4, 4, 2, 1], [1, 0], [4, 0, 5])]
    scores = shrec.compute_shrec_scores(lists, labels, subclasses, queries=[0, 1, 4])
    micro = [0.805556, 0.75, 0.738889, 0.645833, 0.671780]
    macro = [0.770833, 0.8125, 0.754167, 0.692708, 0.628835]
    assert list(scores.values()) == pytest.approx(micro + macro, abs=1e-6)
    assert scores["micro_map"] == pytest.approx(micro[3])


def test_shrec_truncates_lists_and_classes_at_1000():
    subclasses = ["other"] * 1000 + ["same"] * 200
    lists = [(np.arange(1200)[::-1], None)]
    scores = shrec.compute_shrec_scores(lists, ["A"] * 1200, subclasses, queries=[1199])
    weights = [1] + [1 / math.log2(rank) for rank in range(2, 1001)]
    assert scores["micro_recall"] == scores["micro_map"] == 1
    assert scores["micro_ndcg"] == pytest.approx(1 + 2 * sum(weights[:200]) / sum(weights))


@pytest.mark.parametrize("threshold", [0, 1.2, 1.5, 2])
@pytest.mark.parametrize("rerank", [False, True])
def test_ranked_lists(monkeypatch, threshold, rerank):
    monkeypatch.setattr(shrec, "MAX_RESULTS", 25)
    descriptors, rng = make_tied_descriptors(0, 60)
    descriptors[7] = descriptors[3]
    groups = rng.choice(["a", "b", "c"], 60)
    lists = shrec.iter_ranked_lists(descriptors, threshold, groups if rerank else None)
    for query, (rows, distances) in zip(range(60), lists, strict=True):
        expected_distances = np.linalg.norm(descriptors - descriptors[query], axis=1)
        expected_rows = sort_by_distance(
            descriptors, query, set(np.flatnonzero(expected_distances <= threshold)) - {query}
        )
        expected_rows.sort(key=lambda row: rerank and groups[row] != groups[query])
        assert rows.tolist() == [query, *expected_rows][:25]
        np.testing.assert_allclose(distances, expected_distances[rows], atol=1e-6)


def test_selected_threshold_is_optimal(synthetic):
    features, class_indices = synthetic.make_clusters(60, noise=2.5)
    descriptors, labels = (
        compute_mean_descriptors(features)[0],
        [str(index) for index in class_indices],
    )

    def compute_objective(threshold):
        scores = shrec.compute_shrec_scores(
            shrec.iter_ranked_lists(descriptors, threshold), labels, labels
        )
        return scores["micro_f1"] + scores["micro_ndcg"]

    selected = shrec.select_threshold(descriptors, labels, labels)
    assert compute_objective(selected) >= max(map(compute_objective, np.linspace(0, 2, 21))) - 1e-9


def test_result_files(tmp_path):
    descriptors = np.array([[1, 0], [0, 1], [-1, 0]], np.float32)
    shrec.write_result_files(
        tmp_path, ["007", "010", "200"], shrec.iter_ranked_lists(descriptors, 1.5)
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["007", "010", "200"]
    assert (tmp_path / "010").read_bytes() == b"010 0.000000\n007 1.414214\n200 1.414214\n"
