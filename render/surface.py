"""A mesh prepared for rendering: normalised to the unit sphere and deduplicated."""

from typing import NamedTuple

import numpy as np

from ..data.jit import inline, kernel
from .normalisation import NormalisedMesh


class Surface(NamedTuple):
    points: np.ndarray  # (N, 3) float32
    faces: np.ndarray  # (F, 3) int32


def merge_points(mesh: NormalisedMesh) -> Surface:
    """Merge equal points, overwriting `mesh.points`. Faces and corners keep their order."""
    points, faces, _, _ = mesh
    inverse, point_count = deduplicate_rows(points.view(np.int32))
    if point_count == len(points):
        return Surface(points, faces)
    return Surface(points[:point_count].copy(), inverse.take(faces))


def deduplicate_faces(surface: Surface) -> Surface:
    """Sort each face's corners by coordinates, which discards winding, and drop duplicate faces."""
    faces = surface.faces.copy()
    sort_corners(surface.points, faces)
    _, face_count = deduplicate_rows(faces)
    return Surface(surface.points, faces[:face_count])


@kernel
def sort_corners(points: np.ndarray, faces: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b = sort_pair(points, np.uint32(faces[face, 0]), np.uint32(faces[face, 1]))
        b, c = sort_pair(points, b, np.uint32(faces[face, 2]))
        a, b = sort_pair(points, a, b)
        faces[face, 0], faces[face, 1], faces[face, 2] = a, b, c


@inline
def sort_pair(points: np.ndarray, a: int, b: int) -> tuple[int, int]:
    """Order two point indices lexicographically by coordinates, without branches."""
    swap = False
    for axis in (2, 1, 0):
        swap = (points[b, axis] < points[a, axis]) | (points[b, axis] == points[a, axis]) & swap
    return (b, a) if swap else (a, b)


def deduplicate_rows(rows: np.ndarray) -> tuple[np.ndarray, int]:
    """Compact the unique (N, 3) int32 `rows` in place. Return each row's new index, and the count.

    A hash table takes linear time, whereas `np.unique` sorts.
    """
    bit_count = len(rows).bit_length() + 1
    table, inverse = np.full(1 << bit_count, -1, np.int32), np.empty(len(rows), np.int32)
    return inverse, insert_rows(rows, table, bit_count, inverse)


@kernel
def insert_rows(rows: np.ndarray, table: np.ndarray, bit_count: int, inverse: np.ndarray) -> int:
    mask, count = len(table) - 1, 0
    for i in range(len(rows)):
        a, b, c = rows[i, 0], rows[i, 1], rows[i, 2]
        row_hash = a * 0x1E3779B97F4A7C15 + b * 0x42B2AE3D27D4EB4F + c * 0x165667B19E3779F9
        slot = row_hash >> (64 - bit_count) & mask
        index = table[slot]
        while index >= 0 and rows[index, 0] ^ a | rows[index, 1] ^ b | rows[index, 2] ^ c:
            slot = (slot + 1) & mask
            index = table[slot]
        if index < 0:
            index = table[slot] = count
            rows[index, 0], rows[index, 1], rows[index, 2] = a, b, c
            count += 1
        inverse[i] = index
    return count
