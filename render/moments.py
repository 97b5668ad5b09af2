"""Surface moments. Each integral is exact per triangle, so it is invariant to tessellation."""

import math

import numpy as np

from ..data.jit import kernel
from .vectors import compute_area_vector, dot, get_point


def compute_area_weights(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return each face's fraction of the total area, or equal weights if the area is zero."""
    areas = np.empty(len(faces))
    total = write_areas(points, faces, areas)
    return areas / total


@kernel
def write_areas(points: np.ndarray, faces: np.ndarray, areas: np.ndarray) -> float:
    """Write twice each face's area to `areas`, and return their sum."""
    total = 0.0
    for face in range(len(faces)):
        normal = compute_area_vector(points, faces, face)
        areas[face] = math.sqrt(dot(normal, normal)) + 1e-200
        total += areas[face]
    return total


def compute_mean_and_covariance(
    points: np.ndarray, faces: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mean, products = np.zeros(3), np.zeros((3, 3))
    accumulate_products(points, faces, weights, mean, products)
    return mean, products - np.outer(mean, mean)


@kernel
def accumulate_products(
    points: np.ndarray,
    faces: np.ndarray,
    weights: np.ndarray,
    mean: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add the first moments to `mean`, and the second moments about the origin to `products`."""
    for face in range(len(faces)):
        a = get_point(points, faces[face, 0])
        b = get_point(points, faces[face, 1])
        c = get_point(points, faces[face, 2])
        total = a[0] + b[0] + c[0], a[1] + b[1] + c[1], a[2] + b[2] + c[2]
        third, twelfth = weights[face] / 3, weights[face] / 12
        for i in range(3):
            mean[i] += third * total[i]
            for j in range(3):
                corners = a[i] * a[j] + b[i] * b[j] + c[i] * c[j]
                products[i, j] += twelfth * (corners + total[i] * total[j])


def compute_raw_moments(
    values: np.ndarray, faces: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """Return the means of fᵏ for k < `count`, where the piecewise linear f has per-point `values`.

    On a triangle, that is the mean of all products of k corner values, real or complex.
    """
    means = np.zeros(count, values.dtype)
    accumulate_powers(values, faces, weights, means)
    return means


@kernel
def accumulate_powers(
    values: np.ndarray, faces: np.ndarray, weights: np.ndarray, means: np.ndarray
) -> None:
    for face in range(len(faces)):
        a, b, c = values[faces[face, 0]], values[faces[face, 1]], values[faces[face, 2]]
        sum_a = sum_ab = sum_abc = weights[face]  # sums of the degree-k monomials
        for k in range(len(means)):
            means[k] += sum_abc
            sum_a = sum_a * a
            sum_ab = sum_ab * b + sum_a
            sum_abc = sum_abc * c + sum_ab
    for k in range(len(means)):
        means[k] /= (k + 1) * (k + 2) / 2
