"""Scoring descriptors and predictions, on shapes that trained neither the head nor the backbone."""

import numpy as np

from ...data.errors import MvpipeError
from ...data.messages import format_count
from ...data.store.artifact import Artifact
from ...features import Backbone
from ...models.metrics import compute_accuracy_metrics
from ...models.retrieval import compute_modelnet_scores, compute_psb_scores
from ..artifacts.leakage import find_trained_rows


def compute_scores(
    labels: np.ndarray,
    rows: np.ndarray,
    protocol: str,
    descriptors: np.ndarray | None,
    probabilities: np.ndarray | None,
    gallery: np.ndarray | None = None,
) -> dict[str, float]:
    """Score `rows`. `descriptors` must hold no class probabilities; `gallery` defaults to `rows`.

    PSB tests on other classes than it trains on, so its models have no accuracy.
    """
    scores = {}
    if len(rows) and probabilities is not None and (protocol != "psb" or descriptors is None):
        scores |= compute_accuracy_metrics(labels[rows], probabilities[rows].argmax(1))
    if len(rows) and descriptors is not None:
        score = compute_psb_scores if protocol == "psb" else compute_modelnet_scores
        scores |= score(descriptors, labels, rows, rows if gallery is None else gallery).metrics
    return scores


def find_leaked_rows(source: Artifact, backbone: Backbone | None) -> np.ndarray:
    """Return the rows of `source` that trained `backbone`. Raise if any is in the test split."""
    if not backbone:
        return np.empty(0, np.int64)
    rows = find_trained_rows(source, backbone.directory)
    if len(leaked := np.intersect1d(rows, source.table.get_rows("test"))):
        count = format_count(len(leaked), "test shape")
        raise MvpipeError(
            f"The backbone {backbone.name} was trained on {count} "
            f"of {source.metadata.dataset}, such as {source.table.ids[leaked[0]]}, so test scores "
            "would be too high. Fine-tune it again on these views, or use another backbone."
        )
    return rows
