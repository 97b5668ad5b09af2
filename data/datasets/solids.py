"""Mesh primitives for the demo dataset. Z is up."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from ..mesh import Mesh

type Count = int | np.integer


def make_box(size: ArrayLike, origin: ArrayLike = (0, 0, 0), shear: float = 0) -> Mesh:
    """Return a box with its bottom face centred on `origin` and its top offset by `shear` in y."""
    square = np.array([[1, -1], [1, 1], [-1, 1], [-1, -1]]) / 2
    rings = np.array([np.c_[square, [z] * 4] for z in (0, 1)]) * np.asarray(size)
    rings[1, :, 1] += shear
    return _loft_rings(rings + np.asarray(origin))


def make_lathe(
    radii: ArrayLike, heights: ArrayLike, side_count: Count = 24, origin: ArrayLike = (0, 0, 0)
) -> Mesh:
    """Revolve the profile (`radii`, `heights`) about the vertical axis through `origin`."""
    radii, heights = np.broadcast_arrays(radii, heights)
    rings = radii[:, None, None] * make_circle(side_count) + heights[:, None, None] * [0, 0, 1]
    return _loft_rings(rings + np.asarray(origin))


def make_tube(path: ArrayLike, radius: ArrayLike, side_count: Count = 10) -> Mesh:
    """Sweep a circle along the planar `path` (points, 3). `radius` is a scalar or one per point."""
    path = np.asarray(path, dtype=float)
    tangents = _normalise(np.gradient(path, axis=0))
    normal = np.cross(tangents[0], tangents[1])
    if len(path) == 2:
        normal = np.cross(tangents[0], [0, 1, 0] if abs(tangents[0, 1]) < 0.9 else [1, 0, 0])
    normal = _normalise(normal)
    x, y, _ = make_circle(side_count).T[:, :, None]
    offsets = x * normal + y * np.cross(tangents, normal)[:, None]  # (points, sides, 3)
    return _loft_rings(path[:, None] + np.reshape(radius, (-1, 1, 1)) * offsets)


def concatenate_meshes(meshes: Iterable[Mesh]) -> Mesh:
    parts = list(meshes)
    offsets = accumulate((len(part.vertices) for part in parts), initial=0)
    faces = [part.faces + offset for part, offset in zip(parts, offsets, strict=False)]
    return Mesh(np.concatenate([part.vertices for part in parts]), np.concatenate(faces))


def make_circle(count: Count, radius: float = 1) -> np.ndarray:
    """Return (count, 3) evenly spaced points on a circle in the XY plane."""
    angles = (np.arange(count) + 0.5) * 2 * np.pi / count
    return np.stack([np.cos(angles), np.sin(angles), np.zeros(count)], axis=1) * radius


def _normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _loft_rings(rings: np.ndarray) -> Mesh:
    """Return the closed surface through `rings` (rings, sides, 3), with a flat cap at each end."""
    index = np.arange(rings[..., 0].size, dtype=np.int32).reshape(rings.shape[:2])
    next_index = np.roll(index, -1, axis=1)
    a, b, c, d = index[:-1], next_index[:-1], next_index[1:], index[1:]
    caps = [(end[:1], end[1:-1], end[2:]) for end in (index[0, ::-1], index[-1])]
    faces = [
        np.stack(np.broadcast_arrays(*corners), axis=-1).reshape(-1, 3)
        for corners in [(a, b, c), (a, c, d), *caps]
    ]
    return Mesh(rings.reshape(-1, 3).astype(np.float64), np.concatenate(faces))
