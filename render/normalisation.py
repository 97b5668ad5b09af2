"""Rotate, centre and scale a mesh into the unit sphere.

The arithmetic is float64, because georeferenced meshes lie millions of units from the origin. Each
pass recomputes the transform, so that the vertices of a large scan are never copied.
"""

import math
from typing import NamedTuple

import numpy as np

from ..data.errors import MeshError
from ..data.jit import inline, kernel
from ..data.mesh import Mesh
from .vectors import Vector, dot

IDENTITY = np.eye(3)


class NormalisedMesh(NamedTuple):
    points: np.ndarray  # (N, 3) float32: only the vertices that faces reference
    faces: np.ndarray  # (F, 3) int32, in the mesh's order
    extents: Vector  # of the bounding box before rotation, in the mesh's units
    radius: float  # of the bounding sphere, in the mesh's units


def validate_arrays(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Return contiguous vertices and faces with valid indices: kernels do not check bounds."""
    vertices = np.ascontiguousarray(mesh.vertices, np.float64)
    faces = np.ascontiguousarray(mesh.faces, np.int32)
    if vertices.shape[1:] != (3,) or faces.shape[1:] != (3,) or len(faces) == 0:
        raise MeshError("The mesh has no triangles. Read it with load_mesh.")
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise MeshError("mesh.faces has a vertex index out of range. Read it with load_mesh.")
    return vertices, faces


def normalise_mesh(mesh: Mesh, rotation: np.ndarray = IDENTITY) -> NormalisedMesh:
    vertices, old_faces = validate_arrays(mesh)
    faces, indices = np.empty_like(old_faces), np.empty(len(vertices), np.int32)
    new_index = np.full(len(vertices), -1, np.int32)
    indices = indices[: reindex_vertices(old_faces.ravel(), new_index, indices, faces.ravel())]
    low, high = np.array(compute_bounds(vertices, indices, np.zeros(3), IDENTITY))
    extents = high - low
    size = float(extents.max())
    if not 1e-300 < size < 1e300:
        raise MeshError(f"The mesh has a size of {size}. Export it again, or remove it.")
    origin, matrix = low + extents / 2, np.ascontiguousarray(rotation / size)
    low, high = np.array(compute_bounds(vertices, indices, origin, matrix))
    points = np.empty((len(indices), 3), np.float32)
    radius = scale_to_sphere(vertices, indices, origin, matrix, (low + high) / 2, points)
    return NormalisedMesh(points, faces, tuple(extents.tolist()), radius * size)


@kernel
def reindex_vertices(
    corners: np.ndarray, new_index: np.ndarray, referenced: np.ndarray, new_corners: np.ndarray
) -> int:
    """Number the vertices in order of first reference by `corners`, and return their count."""
    count = 0
    for corner in range(len(corners)):
        vertex = np.uint32(corners[corner])
        if new_index[vertex] < 0:
            new_index[vertex], referenced[count] = count, vertex
            count += 1
        new_corners[corner] = new_index[vertex]
    return count


@inline
def transform_vertex(vertices: np.ndarray, index: int, origin: np.ndarray, m: np.ndarray) -> Vector:
    i = np.uint32(index)
    x, y, z = vertices[i, 0] - origin[0], vertices[i, 1] - origin[1], vertices[i, 2] - origin[2]
    return (
        m[0, 0] * x + m[0, 1] * y + m[0, 2] * z,
        m[1, 0] * x + m[1, 1] * y + m[1, 2] * z,
        m[2, 0] * x + m[2, 1] * y + m[2, 2] * z,
    )


@kernel
def compute_bounds(
    vertices: np.ndarray, indices: np.ndarray, origin: np.ndarray, matrix: np.ndarray
) -> tuple[Vector, Vector]:
    """Return the bounding box of the transformed `vertices[indices]`, or NaN if one is NaN."""
    low, high = (np.inf, np.inf, np.inf), (-np.inf, -np.inf, -np.inf)
    for i in range(len(indices)):
        x, y, z = transform_vertex(vertices, indices[i], origin, matrix)
        if math.isnan(x + y + z):
            return (np.nan, np.nan, np.nan), high
        low = min(low[0], x), min(low[1], y), min(low[2], z)
        high = max(high[0], x), max(high[1], y), max(high[2], z)
    return low, high


@kernel
def scale_to_sphere(
    vertices: np.ndarray,
    indices: np.ndarray,
    origin: np.ndarray,
    matrix: np.ndarray,
    centre: np.ndarray,
    points: np.ndarray,
) -> float:
    """Write the transformed vertices to `points` in units of their radius, and return it."""
    max_squared_distance = 0.0
    for i in range(len(indices)):
        x, y, z = transform_vertex(vertices, indices[i], origin, matrix)
        offset = x - centre[0], y - centre[1], z - centre[2]
        max_squared_distance = max(max_squared_distance, dot(offset, offset))
    radius = math.sqrt(max_squared_distance)
    for i in range(len(indices)):
        point = transform_vertex(vertices, indices[i], origin, matrix)
        for axis in range(3):
            points[i, axis] = (point[axis] - centre[axis]) / radius + 0.0  # -0 becomes 0
    return radius
