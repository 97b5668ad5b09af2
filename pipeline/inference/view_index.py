"""Scoring shapes by the stored features of their best-matching views."""

import numpy as np

MAX_WIDTH = 256
SAMPLE_VIEW_COUNT = 12_000
BLOCK_VIEW_COUNT = 8192
SHRINKAGE = 0.03  # the multiple of the mean variance that regularises each direction's variance
TEMPERATURE = 0.05  # of the soft maximum over a shape's views


class ViewIndex:
    """Features in a space that discounts the viewpoint, which is learned without labels.

    The space whitens the differences between adjacent views of one shape, and keeps the directions
    of greatest remaining variance: linear discriminant analysis, with a class for each shape.
    """

    def __init__(self, features: np.ndarray, cameras: np.ndarray) -> None:
        """`features` is (shapes, V, D) and may be on disk. `cameras` is (V, 3)."""
        shape_count, view_count, _ = features.shape
        step = -(-shape_count * view_count // SAMPLE_VIEW_COUNT)
        self._centre, self._projection = _fit_projection(np.asarray(features[::step]), cameras)
        self._views = np.empty((shape_count, view_count, self._projection.shape[1]), np.float32)
        step = max(1, BLOCK_VIEW_COUNT // view_count)
        for start in range(0, shape_count, step):
            self._views[start : start + step] = self._project_features(
                features[start : start + step]
            )

    def compute_distances(self, queries: np.ndarray) -> np.ndarray:
        """Return each shape's distance to `queries`, the (n, D) features of one picture."""
        shape_count, view_count, width = self._views.shape
        cosines = (self._project_features(queries) @ self._views.reshape(-1, width).T).max(0)
        cosines = cosines.reshape(shape_count, view_count)
        weights = np.exp(cosines / TEMPERATURE)
        return np.sqrt(np.maximum(0, 2 - 2 * (weights * cosines).sum(1) / weights.sum(1)))

    def _project_features(self, features: np.ndarray) -> np.ndarray:
        rows = _compress_features(features).reshape(-1, features.shape[-1]) - self._centre
        return normalise_vectors(rows @ self._projection).reshape(*features.shape[:-1], -1)


def normalise_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return float32 vectors of unit length along the last axis. A zero vector stays zero."""
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _compress_features(features: np.ndarray) -> np.ndarray:
    """Take signed square roots, so that a few large activations do not decide a match."""
    features = np.asarray(features, np.float32)
    return normalise_vectors(np.copysign(np.sqrt(np.abs(features)), features))


def _fit_projection(sample: np.ndarray, cameras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.linalg import eigh

    sample, width = _compress_features(sample), sample.shape[-1]
    adjacent_views = (cameras @ cameras.T - 3 * np.eye(len(cameras))).argmax(1)
    differences = (sample - sample[:, adjacent_views]).reshape(-1, width)
    centre = sample.mean((0, 1))
    rows = sample.reshape(-1, width) - centre
    within, total = differences.T @ differences, rows.T @ rows
    # With few views per dimension the covariance is noisy, so it is shrunk further.
    ridge = (SHRINKAGE + width / len(rows)) * (np.trace(within) / width or 1)
    within[np.diag_indices(width)] += ridge
    vectors = eigh(total, within, driver="gvd")[1]
    return centre, np.ascontiguousarray(vectors[:, -MAX_WIDTH:], np.float32)
