"""Classification metrics. Labels are arrays of class indices; a negative index is no label."""

from statistics import NormalDist

import numpy as np


def compute_accuracy_metrics(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return the accuracy and its mean over the classes in `labels`; {} if there is no label."""
    labels, predicted = _drop_unlabelled(labels, predicted)
    if len(labels) == 0:
        return {}
    is_correct = labels == predicted
    _, class_indices, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    recalls = np.bincount(class_indices, is_correct) / class_sizes
    return {"accuracy": float(is_correct.mean()), "class_accuracy": float(recalls.mean())}


def compute_wilson_interval(
    correct_count: int, total_count: int, confidence: float = 0.95
) -> tuple[float, float]:
    """Return the Wilson score interval of an accuracy; (0, 1) if `total_count` is 0."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    variance = correct_count * (total_count - correct_count) / max(1, total_count)
    centre, radius = correct_count + z**2 / 2, z * (variance + z**2 / 4) ** 0.5
    low, high = ((centre + sign * radius) / (total_count + z**2) for sign in (-1, 1))
    return low if correct_count else 0.0, high if correct_count < total_count else 1.0


def compute_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, class_count: int
) -> np.ndarray:
    """Return counts indexed by [true class, predicted class]."""
    cells = np.ravel_multi_index(_drop_unlabelled(labels, predicted), (class_count, class_count))
    return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)


def _drop_unlabelled(labels: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels, predicted = np.asarray(labels, np.int64), np.asarray(predicted, np.int64)
    return labels[labels >= 0], predicted[labels >= 0]
