"""Camera orientation, perspective projection and framing of a shape in the unit sphere."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..data.jit import kernel
from .options import RenderOptions
from .simd import LANE_COUNT, broadcast_float, load_vector, reduce_max, store_vector

CAMERA_DISTANCE = 3.5  # from the origin: the unit sphere subtends 33°
FILL_RATIO = 0.95  # of the frame; the remainder is a black border
MIN_HALF_WIDTH = 1e-4  # limits magnification to what float32 resolves

type Bounds = tuple[float, float, float, float]  # left, bottom, right and top


class Window(NamedTuple):
    """The square region that a view shows, on the image plane at unit depth."""

    x: float
    y: float
    half_width: float


def generate_projections(
    points: np.ndarray, options: RenderOptions
) -> Iterator[tuple[np.ndarray, Window, np.ndarray]]:
    """Yield each camera's axes, window and projected `points`. The last is a reused buffer."""
    coordinates = np.empty((3, len(points) + -len(points) % LANE_COUNT), np.float32)
    coordinates[:, : len(points)], coordinates[:, len(points) :] = points.T, points[:1].T
    projected = np.empty_like(coordinates)
    for axes in compute_camera_axes(options.cameras):
        bounds = project_points(coordinates, axes, projected)
        yield axes, compute_window(bounds, options.framing), projected


@lru_cache
def compute_camera_axes(directions: tuple[tuple[float, float, float], ...]) -> np.ndarray:
    """Return (V, 3, 3) matrices with rows right, up and back. On the Z axis, right is +X."""
    back = np.array(directions)
    right = np.cross([0, 0, 1], back)
    right[np.linalg.norm(right, axis=1) < 1e-9] = [1, 0, 0]
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    return np.stack([right, np.cross(back, right), back], axis=1).astype(np.float32)


@kernel
def project_points(coordinates: np.ndarray, axes: np.ndarray, projected: np.ndarray) -> Bounds:
    """Write x and y on the image plane and inverse depth to `projected`, which is (3, N)."""
    count = coordinates.shape[1]
    left = bottom = broadcast_float(np.inf)
    right = top = broadcast_float(-np.inf)
    for i in range(0, count, LANE_COUNT):
        x, y = load_vector(coordinates, i), load_vector(coordinates, count + i)
        z = load_vector(coordinates, 2 * count + i)
        w = 1 / (CAMERA_DISTANCE - (x * axes[2, 0] + y * axes[2, 1] + z * axes[2, 2]))
        u = (x * axes[0, 0] + y * axes[0, 1] + z * axes[0, 2]) * w
        v = (x * axes[1, 0] + y * axes[1, 1] + z * axes[1, 2]) * w
        store_vector(projected, i, u)
        store_vector(projected, count + i, v)
        store_vector(projected, 2 * count + i, w)
        left, bottom, right, top = min(left, u), min(bottom, v), max(right, u), max(top, v)
    return -reduce_max(0 - left), -reduce_max(0 - bottom), reduce_max(right), reduce_max(top)


def compute_window(bounds: Bounds, framing: str) -> Window:
    """Return the window for `framing`. Tight framing crops the image; the camera does not move."""
    if framing == "sphere":
        return Window(0.0, 0.0, (CAMERA_DISTANCE**2 - 1) ** -0.5 / FILL_RATIO)
    left, bottom, right, top = bounds
    half_width = max((right - left) / 2, (top - bottom) / 2, MIN_HALF_WIDTH)
    return Window((left + right) / 2, (bottom + top) / 2, half_width / FILL_RATIO)
