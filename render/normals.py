"""Face and corner normals that are independent of winding, which is often inconsistent."""

import math

import numpy as np

from ..data.jit import kernel
from .vectors import compute_area_vector, compute_edge, dot, normalise_vector

# A point with more faces than this is a cone's apex or a disc's centre, where the face normal is
# correct. The limit also keeps the running time linear.
MAX_VALENCE = 64


def compute_flat_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (F, 3) float32 unit normals, which are zero for degenerate faces."""
    normals = np.empty((len(faces), 3), np.float32)
    write_flat_normals(points, faces, normals)
    return normals


@kernel
def write_flat_normals(points: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> None:
    for face in range(len(faces)):
        x, y, z = normalise_vector(compute_area_vector(points, faces, face))
        normals[face, 0], normals[face, 1], normals[face, 2] = x, y, z


def compute_smooth_normals(points: np.ndarray, faces: np.ndarray, crease: float) -> np.ndarray:
    """Return (F, 3, 3) float32: per corner, the mean normal of faces within `crease` degrees."""
    # The margin keeps a dihedral angle of exactly `crease` sharp despite rounding.
    min_cosine = math.cos(math.radians(crease)) + 1e-4
    starts = np.bincount(faces.ravel(), minlength=len(points) + 1).cumsum()
    corners, angles = np.empty(faces.size, np.int32), np.empty(MAX_VALENCE)
    group_corners_by_point(faces.ravel(), starts, corners)
    normals = np.empty((len(faces), 3, 3), np.float32)
    face_normals = compute_flat_normals(points, faces)
    average_normals(points, faces, face_normals, starts, corners, min_cosine, angles, normals)
    return normals


@kernel
def group_corners_by_point(indices: np.ndarray, starts: np.ndarray, corners: np.ndarray) -> None:
    """Counting-sort `indices`, so that point i occurs at `corners[starts[i] : starts[i + 1]]`.

    On entry, `starts` holds the end of each group.
    """
    for corner in range(len(indices)):
        starts[indices[corner]] -= 1
        corners[starts[indices[corner]]] = corner


@kernel
def average_normals(
    points: np.ndarray,
    faces: np.ndarray,
    face_normals: np.ndarray,
    starts: np.ndarray,
    corners: np.ndarray,
    min_cosine: float,
    angles: np.ndarray,
    normals: np.ndarray,
) -> None:
    """Average `face_normals` into `normals`, weighted by angle to be invariant to splits."""
    for point in range(len(points)):
        first, valence = starts[point], starts[point + 1] - starts[point]
        neighbour_count = valence if valence <= MAX_VALENCE else 0
        for j in range(neighbour_count):
            face, corner = divmod(corners[first + j], 3)
            u = normalise_vector(compute_edge(points, point, faces[face, corner - 1]))
            v = normalise_vector(compute_edge(points, point, faces[face, corner - 2]))
            angles[j] = math.acos(min(max(dot(u, v), -1.0), 1.0))
        for i in range(valence):
            face, corner = divmod(corners[first + i], 3)
            normal = face_normals[face, 0], face_normals[face, 1], face_normals[face, 2]
            x, y, z = 1e-9 * normal[0], 1e-9 * normal[1], 1e-9 * normal[2]  # fallback
            for j in range(neighbour_count):
                k = corners[first + j] // 3
                other = face_normals[k, 0], face_normals[k, 1], face_normals[k, 2]
                cosine = dot(normal, other)
                if abs(cosine) > min_cosine:
                    weight = math.copysign(angles[j], cosine)
                    x, y, z = x + weight * other[0], y + weight * other[1], z + weight * other[2]
            x, y, z = normalise_vector((x, y, z))
            normals[face, corner, 0], normals[face, corner, 1], normals[face, corner, 2] = x, y, z
