"""Select the rows of each training batch, and class-balanced samples of rows."""

import numpy as np


def sample_epoch(
    labels: np.ndarray, step_count: int, batch_size: int, balance: float, rng: np.random.Generator
) -> np.ndarray:
    """Return (step_count, batch_size) indices into `labels`, weighted by class size ** -balance.

    Sampling is systematic: each index occurs its expected number of times, rounded up or down.
    """
    order, sample_count = rng.permutation(len(labels)), step_count * batch_size
    edges = np.cumsum(np.bincount(labels)[labels[order]] ** -float(balance))
    points = (np.arange(sample_count) + rng.random()) * (edges[-1] / sample_count)
    indices = order[np.searchsorted(edges[:-1], points, side="right")]
    return np.sort(rng.permutation(indices).reshape(step_count, batch_size))


def sample_balanced(rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of `rows`, sorted, selected round-robin from the classes."""
    shuffled = np.random.default_rng(0).permutation(rows)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    rank_in_class = np.arange(len(rows)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[np.argsort(rank_in_class, kind="stable")[:count]])
