"""Projecting descriptors to two dimensions."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np

from ..execution.subprocess_pool import Role, Subprocess

MAX_TSNE_SHAPES = 1000


@contextmanager
def start_tsne(descriptors: np.ndarray) -> Iterator[Future[np.ndarray]]:
    """Use a subprocess, so that the import and the fit overlap the plotting of other charts."""
    with ThreadPoolExecutor(1) as pool, closing(Subprocess(Role("tsne"))) as process:
        yield pool.submit(process.call, compute_tsne, descriptors)


def compute_tsne(descriptors: np.ndarray) -> np.ndarray:
    """Return (n, 2) points, which are the same on every run."""
    from sklearn.manifold import TSNE

    count, is_constant = len(descriptors), not np.ptp(descriptors, axis=0).any()
    if count < 3 or is_constant:
        return np.stack([np.arange(count) * (not is_constant), np.zeros(count)], 1)
    # With little exaggeration, the clusters separate in a third of the default iterations.
    options = {"early_exaggeration": 4, "max_iter": 300, "angle": 0.8, "random_state": 0}
    return TSNE(perplexity=min(20, max(1.5, (count - 1) / 3)), **options).fit_transform(descriptors)
