"""The SHREC'17 ShapeNet protocol. Rows are the shapes of one split, in the order of its CSV."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from .retrieval import compute_discounts, iter_squared_distances, pack_sort_keys

MAX_RESULTS = 1000
METRIC_NAMES = ("precision", "recall", "f1", "map", "ndcg")
THRESHOLDS = np.linspace(0, 2, 401)  # unit descriptors are at most 2 apart

type RankedList = tuple[np.ndarray, np.ndarray]  # rows, and their distances from the query


def iter_ranked_lists(
    descriptors: np.ndarray,
    threshold: float,
    predicted_subclasses: Sequence[object] | np.ndarray | None = None,
) -> Iterator[RankedList]:
    """Yield for each row the row itself, then the rows within `threshold`, nearest first.

    Rows with the query's value in `predicted_subclasses` move to the front before truncation.
    """
    rows = np.arange(len(descriptors))
    groups = None
    if predicted_subclasses is not None:
        groups = np.unique(np.asarray(predicted_subclasses), return_inverse=True)[1]
    bound = np.inf if threshold >= 2 else max(0, threshold) ** 2
    for query, squared in enumerate(iter_squared_distances(descriptors, rows, rows)):
        squared[query] = np.nan  # excluded here, and prepended below
        candidates = np.flatnonzero(squared <= bound)
        if groups is None:
            results = _select_nearest(squared, candidates, MAX_RESULTS - 1)
        else:
            in_group = groups[candidates] == groups[query]
            results = _select_nearest(squared, candidates[in_group], MAX_RESULTS - 1)
            others = _select_nearest(squared, candidates[~in_group], MAX_RESULTS - 1 - len(results))
            results = np.append(results, others)
        yield np.append(query, results), np.append(np.float32(0), np.sqrt(squared[results]))


def compute_shrec_scores(
    ranked_lists: Iterable[RankedList],
    labels: Sequence[str],
    subclasses: Sequence[str],
    queries: Sequence[int] | None = None,
) -> dict[str, float]:
    """Compute the official evaluator's ten metrics, from one list per query (default: all rows)."""
    ground_truth = _GroundTruth(labels, subclasses)
    rows = list(range(len(labels)) if queries is None else queries)
    scores = np.zeros((len(rows), len(METRIC_NAMES)))
    for score, query, (results, _) in zip(scores, rows, ranked_lists, strict=True):
        results = np.asarray(results, np.int64)[:MAX_RESULTS]
        results = results[np.sort(np.unique(results, return_index=True)[1])]
        if len(results):
            score[:] = ground_truth.compute_prefix_scores(query, results)[:, -1]
    if not rows:
        return {}
    classes = ground_truth.labels[rows]
    class_means = [scores[classes == label].mean(0) for label in np.unique(classes)]
    return {
        f"{average}_{name}": float(value)
        for average, means in [("micro", scores.mean(0)), ("macro", np.mean(class_means, 0))]
        for name, value in zip(METRIC_NAMES, means, strict=True)
    }


def select_threshold(
    descriptors: np.ndarray, labels: Sequence[str], subclasses: Sequence[str]
) -> float:
    """Return the distance that maximises micro F1 + NDCG. Pass the validation shapes."""
    ground_truth, totals = _GroundTruth(labels, subclasses), np.zeros(len(THRESHOLDS))
    for query, (results, distances) in enumerate(iter_ranked_lists(descriptors, np.inf)):
        _, _, f1, _, ndcg = ground_truth.compute_prefix_scores(query, results)
        totals += (f1 + ndcg)[np.searchsorted(distances, THRESHOLDS, side="right") - 1]
    best = THRESHOLDS[totals == totals.max()]
    return round(float(best[len(best) // 2]), 3)


def write_result_files(
    output_directory: Path, ids: Sequence[str], ranked_lists: Iterable[RankedList]
) -> None:
    """Write one file per query, named by its id, with a line `id distance` per result."""
    for query_id, (results, distances) in zip(ids, ranked_lists, strict=True):
        pairs = zip(results.tolist(), distances.tolist(), strict=True)
        path = Path(output_directory) / query_id
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes("".join([f"{ids[row]} {value:.6f}\n" for row, value in pairs]).encode())


def _select_nearest(squared_distances: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    keys = pack_sort_keys(squared_distances[rows], rows)
    if len(keys) > count:
        keys = np.partition(keys, count)[:count]
    return np.sort(keys) & 0xFFFFFFFF


class _GroundTruth:
    def __init__(self, labels: Sequence[str], subclasses: Sequence[str]) -> None:
        # Both share one encoding, because a sub-class may have the name of its class.
        codes = np.unique(np.array([*labels, *subclasses], str), return_inverse=True)[1]
        self.labels, self.subclasses = codes[: len(labels)], codes[len(labels) :]
        self.discounts = compute_discounts(np.arange(1, MAX_RESULTS + 1))
        self.ideal_cache: dict[tuple[int, int], tuple[int, float]] = {}

    def compute_prefix_scores(self, query: int, results: np.ndarray) -> np.ndarray:
        """Return (5, len(results)): each metric for each prefix of `results`."""
        relevant_count, ideal_dcg = self._get_ideal_dcg(query)
        gains, lengths = self._compute_gains(query, results), np.arange(1, len(results) + 1)
        hits = np.cumsum(gains > 0)
        precision = hits / lengths
        average_precision = np.cumsum(precision * (gains > 0)) / relevant_count
        dcg = np.cumsum(gains * self.discounts[: len(results)] * (lengths <= relevant_count))
        f1 = 2 * hits / (lengths + relevant_count)
        return np.stack([precision, hits / relevant_count, f1, average_precision, dcg / ideal_dcg])

    def _compute_gains(self, query: int, rows: np.ndarray) -> np.ndarray:
        label, subclasses = self.labels[query], self.subclasses[rows]
        gains = np.where(subclasses == self.subclasses[query], 3, 1 + (subclasses == label))
        return gains * (self.labels[rows] == label)

    def _get_ideal_dcg(self, query: int) -> tuple[int, float]:
        """Return R, and the DCG of the first R members of the query's class, sorted by gain."""
        key = (self.labels[query], self.subclasses[query])
        if key not in self.ideal_cache:
            gains = self._compute_gains(query, np.flatnonzero(self.labels == key[0])[:MAX_RESULTS])
            ideal_dcg = np.sort(gains)[::-1] @ self.discounts[: len(gains)]
            self.ideal_cache[key] = len(gains), float(ideal_dcg)
        return self.ideal_cache[key]
