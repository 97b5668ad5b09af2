"""Choosing the parts whose labels most reduce the uncertainty about all unlabelled parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .embedding import NOISE_VARIANCE, compute_posterior_factor, sample_rows
from .pool import Pool

MAX_GREEDY_COUNT = 1000  # later suggestions are ranked once, which keeps the time linear
MARGIN_SCALE = 0.2  # a part's weight falls by a factor of e per this margin between two labels
MIN_EVIDENCE = 0.25  # a label with a lower predicted value is no guess


@dataclass(frozen=True)
class Suggestion:
    id: str
    label: str | None  # the best guess; None if the shape is unlike every labelled one
    reason: str

    def to_rows(self) -> list[dict[str, Any]]:
        # Not "label", so that a guess is never read as a label when the CSV is given to --labels.
        return [{"id": self.id, "guess": self.label or "", "reason": self.reason}]


def suggest_parts(pool: Pool, count: int) -> list[Suggestion]:
    """Return one file of each of `count` parts that have no labelled file, the best first."""
    labelled, targets = pool.compute_targets()
    unlabelled = np.setdiff1d(np.arange(len(pool.embeddings)), labelled)
    if not len(unlabelled):
        return []
    candidates = unlabelled[sample_rows(len(unlabelled), max(2 * count, 4096))]
    factor = compute_posterior_factor(pool.embeddings[labelled])
    points = pool.embeddings[candidates] @ factor
    evidence = points @ (factor.T @ (pool.embeddings[labelled].T @ targets)) / NOISE_VARIANCE
    second, first = np.sort(np.pad(evidence, ((0, 0), (2, 0))), axis=1)[:, -2:].T
    indices = _select_greedily(points, np.exp((second - first) / MARGIN_SCALE), count)
    first_rows, classes = np.unique(pool.parts, return_index=True)[1], pool.classes
    return [
        _create_suggestion(pool.ids[first_rows[candidates[index]]], evidence[index], classes)
        for index in indices
    ]


def _select_greedily(points: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Return the indices whose labels most reduce the weighted sum of all posterior variances.

    The covariance of the (n, m) `points` is `points @ covariance @ points.T`. Each choice is a
    rank-one update of it, so parts that resemble an earlier choice lose their gain.
    """
    covariance = np.eye(points.shape[1], dtype=np.float32)
    scatter = (points.T * weights) @ points
    reductions = np.einsum("nm,nm->n", points @ scatter, points)
    variances = np.einsum("nm,nm->n", points, points) + NOISE_VARIANCE
    selected: list[int] = []
    for _ in range(min(count, len(points), MAX_GREEDY_COUNT)):
        selected.append(index := int(np.argmax(reductions / variances)))
        update = covariance @ points[index] / np.sqrt(variances[index])
        scattered, projections = scatter @ update, points @ update
        cross_terms = points @ (covariance @ scattered)
        reductions += projections * (projections * (update @ scattered) - 2 * cross_terms)
        reductions[index] = -np.inf
        variances -= projections**2
        covariance -= np.outer(update, update)
    remaining = np.argsort(-reductions / variances, kind="stable")
    return selected + remaining[: min(count, len(points)) - len(selected)].tolist()


def _create_suggestion(id: str, evidence: np.ndarray, classes: list[str]) -> Suggestion:
    if not classes:
        return Suggestion(id, None, "typical of many shapes")
    best, *others = np.argsort(-evidence, kind="stable")[:2]
    if evidence[best] < MIN_EVIDENCE:
        return Suggestion(id, None, "unlike the labelled shapes")
    if others and evidence[others[0]] > evidence[best] / 2:
        return Suggestion(id, classes[best], f"between {classes[best]} and {classes[others[0]]}")
    return Suggestion(id, classes[best], "typical of shapes with few labels")
