"""3-vectors for kernels, represented as tuples so that they stay in registers."""

import math

import numpy as np

from ..data.jit import inline

Vector = tuple[float, float, float]


@inline
def get_point(points: np.ndarray, index: int) -> Vector:
    i = np.uint32(index)  # an unsigned index skips Numba's wraparound of negative indices
    return np.float64(points[i, 0]), np.float64(points[i, 1]), np.float64(points[i, 2])


@inline
def compute_edge(points: np.ndarray, start: int, end: int) -> Vector:
    a, b = get_point(points, start), get_point(points, end)
    return b[0] - a[0], b[1] - a[1], b[2] - a[2]


@inline
def dot(u: Vector, v: Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@inline
def cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@inline
def normalise_vector(v: Vector) -> Vector:
    scale = 1 / (math.sqrt(dot(v, v)) + 1e-300)
    return v[0] * scale, v[1] * scale, v[2] * scale


@inline
def compute_area_vector(points: np.ndarray, faces: np.ndarray, face: int) -> Vector:
    """Return the normal of `face`, with a length of twice its area."""
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    return cross(compute_edge(points, a, b), compute_edge(points, a, c))
