"""A signature of a mesh's surface that is invariant under similarity transforms.

It consists of surface moments up to order 4. They are integrated exactly on each triangle, so they
do not depend on how a plane is triangulated, and they vary continuously with the vertices.
"""

import math

import numpy as np

from ..data.jit import kernel
from ..data.mesh import Mesh

# The symmetric 6-point quadrature of degree 4 on a triangle. Each (t, weight) stands for the three
# points whose barycentric coordinates are the permutations of (t, t, 1 - 2t).
QUADRATURE = ((0.445948490915965, 0.223381589678011), (0.091576213509771, 0.109951743655322))


def compute_signature(mesh: Mesh) -> list[float]:
    """Return 7 numbers that no scaling, translation, rotation or reflection of `mesh` changes.

    Deforming the surface by a fraction of its size changes each number by about that fraction. The
    list is empty if `mesh` has no finite, non-zero area.
    """
    vertices = np.ascontiguousarray(mesh.vertices, np.float64)
    faces = np.ascontiguousarray(mesh.faces, np.int32)
    if len(faces) == 0 or faces.min() < 0 or faces.max() >= len(vertices):
        return []
    second, third, fourth = np.zeros((3, 3)), np.zeros(3), np.zeros((3, 3))
    _integrate_moments(vertices, faces, np.empty(len(faces)), second, third, fourth)
    variance = second.trace()
    if not (variance > 0 and np.isfinite(fourth).all()):
        return []
    eigenvalues = abs(np.linalg.eigvalsh([second / variance, fourth / variance**2]))
    lengths = np.sqrt(eigenvalues).ravel()[[0, 1, 3, 4, 5]]  # the first three have a fixed norm
    skewness = math.hypot(*third) / variance**1.5
    return np.round([math.log(variance) / 4, *np.arcsinh([skewness / 2, *lengths])], 8).tolist()


@kernel
def _integrate_moments(
    vertices: np.ndarray,
    faces: np.ndarray,
    areas: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    fourth: np.ndarray,
) -> None:
    """Add the means of ppᵀ, |p|²p and |p|²ppᵀ to `second`, `third` and `fourth` (lower triangles).

    The point p ranges over the surface, centred and scaled to unit area. `areas` is scratch space.
    """
    total_area = mean_x = mean_y = mean_z = 0.0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = vertices[a, 0], vertices[a, 1], vertices[a, 2]
        ux, uy, uz = vertices[b, 0] - x, vertices[b, 1] - y, vertices[b, 2] - z
        vx, vy, vz = vertices[c, 0] - x, vertices[c, 1] - y, vertices[c, 2] - z
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        areas[face] = area = math.sqrt(nx * nx + ny * ny + nz * nz) / 2
        total_area += area
        mean_x += area * (x + (ux + vx) / 3)
        mean_y += area * (y + (uy + vy) / 3)
        mean_z += area * (z + (uz + vz) / 3)
    mean = mean_x / total_area, mean_y / total_area, mean_z / total_area
    scale = 1 / math.sqrt(total_area)

    def get_corners(face: int, axis: int) -> tuple[float, float, float]:
        return (
            (vertices[faces[face, 0], axis] - mean[axis]) * scale,
            (vertices[faces[face, 1], axis] - mean[axis]) * scale,
            (vertices[faces[face, 2], axis] - mean[axis]) * scale,
        )

    for face in range(len(faces)):
        xs, ys, zs = get_corners(face, 0), get_corners(face, 1), get_corners(face, 2)
        for t, weight in QUADRATURE:
            weight *= areas[face] * scale * scale
            for u, v, w in ((1 - 2 * t, t, t), (t, 1 - 2 * t, t), (t, t, 1 - 2 * t)):
                point = (
                    u * xs[0] + v * xs[1] + w * xs[2],
                    u * ys[0] + v * ys[1] + w * ys[2],
                    u * zs[0] + v * zs[1] + w * zs[2],
                )
                radial_weight = weight * (point[0] ** 2 + point[1] ** 2 + point[2] ** 2)
                for i in range(3):
                    third[i] += radial_weight * point[i]
                    for j in range(i + 1):
                        second[i, j] += weight * point[i] * point[j]
                        fourth[i, j] += radial_weight * point[i] * point[j]
