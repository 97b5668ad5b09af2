"""Finding labels that disagree with a prediction from the labels of all other parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.store.table import encode_labels
from .embedding import NOISE_VARIANCE, compute_posterior_factor
from .pool import Pool

PRIOR_EVIDENCE = 0.05  # added for each label, so that two weak predictions give a score near 0.5
MIN_DOUBTFUL_SCORE = 0.85


@dataclass(frozen=True)
class DoubtfulLabel:
    id: str
    label: str
    suggested_label: str
    score: float  # the share of `suggested_label` in the evidence for the two labels
    reason: str

    def to_rows(self) -> list[dict[str, Any]]:
        return [vars(self) | {"score": round(self.score, 3)}]


def find_doubtful_labels(pool: Pool, count: int | None) -> list[DoubtfulLabel]:
    """Return the `count` shapes with the highest scores, or by default all doubtful ones."""
    if len(classes := pool.classes) < 2:
        return []
    labelled, targets = pool.compute_targets()
    labels = encode_labels(pool.names)
    rows = np.flatnonzero(labels >= 0)
    indices, own_cells = (
        np.searchsorted(labelled, pool.parts[rows]),
        (range(len(rows)), labels[rows]),
    )
    evidence = predict_held_out(pool.embeddings[labelled], targets)[indices]
    evidence = evidence.clip(min=0) + PRIOR_EVIDENCE
    own_evidence = evidence[own_cells]
    evidence[own_cells] = 0

    # Of a part's different labels, at most one is right. Those with less evidence are doubtful.
    copy_evidence = evidence * (targets[indices] > 0)
    is_conflict = copy_evidence.max(1) >= own_evidence
    suggested = np.where(is_conflict, copy_evidence.argmax(1), evidence.argmax(1))
    scores = evidence.max(1) / (evidence.max(1) + own_evidence)
    scores = np.maximum(scores, MIN_DOUBTFUL_SCORE * is_conflict)

    order = np.argsort(-scores, kind="stable")
    return [
        DoubtfulLabel(
            pool.ids[rows[i]],
            pool.names[rows[i]],
            classes[suggested[i]],
            float(scores[i]),
            _describe_reason(is_conflict[i], scores[i], classes[suggested[i]]),
        )
        for i in order[: count or np.count_nonzero(scores >= MIN_DOUBTFUL_SCORE)]
    ]


def predict_held_out(embeddings: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Predict each row of `targets` from all other rows: exact leave-one-out ridge regression."""
    points = embeddings @ compute_posterior_factor(embeddings) / NOISE_VARIANCE**0.5
    leverages = np.einsum("nm,nm->n", points, points)[:, None]
    return (points @ (points.T @ targets) - leverages * targets) / (1 - leverages)


def _describe_reason(is_conflict: bool, score: float, suggested_label: str) -> str:
    if is_conflict:
        return f"a file with the same shape is labelled {suggested_label}"
    return f"more like {suggested_label}" if score > 0.5 else "probably right"
