"""Rank shapes by the distance between unit descriptors, and compute ModelNet and PSB metrics."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..data.errors import MvpipeError

BLOCK_ELEMENTS = 1 << 24  # 64 MB of float32
CURVE_POINT_COUNT = 20


class RetrievalScores(NamedTuple):
    metrics: dict[str, float]  # empty, like the curve, if no query has a relevant shape
    recall: np.ndarray
    precision: np.ndarray


def compute_mean_descriptors(
    features: Any, centre: np.ndarray | None = None, *, centre_rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Compute untrained descriptors from (shapes, V, D) `features`, which may be on disk.

    Return the descriptors and their (D,) centre: the mean of `centre_rows` (default: all rows),
    which must exclude any test shapes. Pass the result as `centre` to describe a query.
    """
    shape_count, view_count, width = features.shape
    means = np.empty((shape_count, width), np.float32)
    step = max(1, BLOCK_ELEMENTS // (view_count * width))
    for start in range(0, shape_count, step):
        means[start : start + step] = np.mean(features[start : start + step], 1, np.float32)
    if centre is None:
        sample = means if centre_rows is None else means[np.asarray(centre_rows, np.int64)]
        centre = np.asarray(sample.sum(0, np.float64) / max(1, len(sample)), np.float32)
        if len(sample) and not np.ptp(sample, axis=0).any():
            centre = np.zeros_like(centre)  # centring identical shapes would give zero vectors
    means -= centre
    return _normalise_rows(means), centre


def strip_class_probabilities(
    descriptors: np.ndarray, class_count: int, class_share: float
) -> np.ndarray:
    """Return the head's own descriptors, which all scores use, from those that a model outputs.

    A model with a non-zero `class_share` appends `class_count` columns of class probabilities.
    """
    if not class_share:
        return descriptors
    return _normalise_rows(np.array(descriptors[:, :-class_count], np.float32))


def iter_squared_distances(
    descriptors: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield, for each row in `queries`, the float32 squared distances to the rows in `gallery`."""
    descriptors = np.asarray(descriptors, np.float32)
    if not np.isfinite(descriptors.sum()):
        raise MvpipeError("A descriptor contains NaN. Extract the features again.")
    is_full_gallery = np.array_equal(gallery, np.arange(len(descriptors)))
    targets = descriptors if is_full_gallery else descriptors[gallery]
    step = max(1, BLOCK_ELEMENTS // max(len(gallery), descriptors.shape[1]))
    for start in range(0, len(queries), step):
        for row in (-2 * descriptors[queries[start : start + step]]) @ targets.T:
            row += 2
            yield np.abs(row, out=row)  # rounding can make a zero distance negative


def pack_sort_keys(squared_distances: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return int64 keys with the distance in the high 32 bits and the index in the low 32 bits.

    Non-negative floats sort in the order of their bit patterns, and sorting integers is many times
    faster than a stable argsort.
    """
    keys = squared_distances.view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= indices
    return keys


def compute_modelnet_scores(
    descriptors: np.ndarray, labels: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> RetrievalScores:
    """Compute mAP without interpolation. `queries` and `gallery` are row indices."""
    return _compute_scores(descriptors, labels, queries, gallery, lambda ranks, gallery_size: {})


def compute_psb_scores(
    descriptors: np.ndarray, labels: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> RetrievalScores:
    """Compute the five metrics of the Princeton Shape Benchmark, and mAP."""
    return _compute_scores(descriptors, labels, queries, gallery, _compute_psb_metrics)


def compute_discounts(ranks: np.ndarray) -> np.ndarray:
    """Return the DCG weights of one-based `ranks`: 1, 1, 1 / log2(3) and so on."""
    return 1 / np.log2(np.maximum(ranks, 2))


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to unit length, in place."""
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]
    return vectors


def _compute_psb_metrics(ranks: np.ndarray, gallery_size: int) -> dict[str, float]:
    relevant_count = len(ranks)
    ideal_dcg = compute_discounts(np.arange(1, relevant_count + 1)).sum()
    return {
        "nearest_neighbour": ranks[0] == 1,
        "first_tier": np.count_nonzero(ranks <= relevant_count) / relevant_count,
        "second_tier": np.count_nonzero(ranks <= 2 * relevant_count) / relevant_count,
        "e_measure": 2 * np.count_nonzero(ranks <= 32) / (min(32, gallery_size) + relevant_count),
        "dcg": compute_discounts(ranks).sum() / ideal_dcg,
    }


def _compute_scores(
    descriptors: np.ndarray,
    labels: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
    compute_metrics: Callable[[np.ndarray, int], dict[str, float]],
) -> RetrievalScores:
    scores, curve = [], np.zeros(CURVE_POINT_COUNT)
    points = np.arange(1, CURVE_POINT_COUNT + 1)
    for ranks, size in _iter_relevant_ranks(descriptors, np.asarray(labels), queries, gallery):
        precision = np.arange(1, len(ranks) + 1) / ranks
        scores.append({**compute_metrics(ranks, size), "map": precision.mean()})
        interpolated = np.maximum.accumulate(precision[::-1])[::-1]
        curve += interpolated[(points * len(ranks) - 1) // CURVE_POINT_COUNT]
    if not scores:
        return RetrievalScores({}, np.empty(0), np.empty(0))
    metrics = {key: float(np.mean([score[key] for score in scores])) for key in scores[0]}
    return RetrievalScores(metrics, points / CURVE_POINT_COUNT, curve / len(scores))


def _iter_relevant_ranks(
    descriptors: np.ndarray, labels: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the one-based ranks of a query's relevant shapes, if any, and its gallery size."""
    queries, gallery = np.asarray(queries, np.int64), np.unique(np.asarray(gallery, np.int64))
    queries, gallery = queries[labels[queries] >= 0], gallery[labels[gallery] >= 0]
    queries = queries[np.argsort(labels[queries], kind="stable")]
    label, tagged_indices = None, gallery
    distance_rows = iter_squared_distances(descriptors, queries, gallery)
    for query, squared_distances in zip(queries, distance_rows, strict=True):
        if labels[query] != label:  # the lowest bit of a key stores the relevance
            label = labels[query]
            tagged_indices = 2 * np.arange(len(gallery)) + (labels[gallery] == label)
        keys = pack_sort_keys(squared_distances, tagged_indices)
        query_index = np.searchsorted(gallery, query)
        if query_index < len(gallery) and gallery[query_index] == query:
            keys[query_index] = keys[-1]
            keys = keys[:-1]
        keys.sort()
        ranks = np.flatnonzero((keys.astype(np.uint8) & 1).view(bool)) + 1
        if len(ranks):
            yield ranks, len(keys)
