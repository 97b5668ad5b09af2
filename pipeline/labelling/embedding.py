"""A kernel embedding of shapes, in which a linear model is a Gaussian process over descriptors."""

import numpy as np

from ..inference.view_index import normalise_vectors

COMPONENT_COUNT = 128
WHITENING_POWER = 0.25  # 0.5 would give every principal component the same variance
LANDMARK_COUNT = 512
SAMPLE_COUNT = 4096  # of the rows that the components and the landmarks are computed from
MIN_EIGENVALUE_RATIO = 1e-6


def embed_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Return (n, m) Nyström features, whose dot products approximate exp(-distance)."""
    sample = sample_rows(len(descriptors))
    centred = descriptors - descriptors[sample].mean(0)
    eigenvalues, eigenvectors = _decompose_gram(centred[sample].T @ centred[sample])
    projection = (eigenvectors / eigenvalues**WHITENING_POWER)[:, -COMPONENT_COUNT:]
    points = normalise_vectors(centred @ projection)
    landmarks = _select_landmarks(points[sample])
    eigenvalues, eigenvectors = _decompose_gram(_compute_kernel(landmarks, landmarks))
    return _compute_kernel(points, landmarks) @ (eigenvectors / np.sqrt(eigenvalues))


def sample_rows(row_count: int, sample_count: int = SAMPLE_COUNT) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(row_count)[:sample_count])


def compute_posterior_factor(labelled: np.ndarray, noise_variance: float) -> np.ndarray:
    """Return the (m, m) W such that `x @ W @ W.T @ y` is the covariance of embedded x and y.

    It is the covariance after observing the labels of the (n, m) `labelled` embeddings.
    `noise_variance` is that of a one-hot label, relative to the kernel's prior variance of 1.
    """
    precision = np.eye(labelled.shape[1]) + (labelled.T @ labelled) / noise_variance
    return np.linalg.inv(np.linalg.cholesky(precision)).T.astype(np.float32)


def _decompose_gram(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the significant eigenvalues in ascending order, and their eigenvectors as columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_significant = eigenvalues > MIN_EIGENVALUE_RATIO * max(eigenvalues[-1], 1e-6)
    return eigenvalues[is_significant], eigenvectors[:, is_significant]


def _select_landmarks(points: np.ndarray) -> np.ndarray:
    """Sample as k-means++ does, so that rare kinds of shape get landmarks too."""
    rng, distances, rows = np.random.default_rng(0), np.full(len(points), 2.0), []
    while len(rows) < min(LANDMARK_COUNT, len(points)) and distances.any():
        rows.append(row := rng.choice(len(points), p=distances / distances.sum()))
        distances = np.minimum(distances, (1 - points @ points[row]).clip(min=0))
        distances[row] = 0
    return points[rows]


def _compute_kernel(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return np.exp(-np.sqrt((2 - 2 * points @ landmarks.T).clip(min=0)))
