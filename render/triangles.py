"""Triangle setup: the screen-space edges, bounding boxes and attribute planes of a batch."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32

from ..data.jit import inline
from .framebuffer import DEPTH_SCALE, INSET
from .lighting import MIN_DEPTH, compute_phong
from .options import MAX_SIZE
from .simd import LANE_COUNT

BATCH_SIZE = 240  # fits the L1 cache; a power of two would map every field to the same cache sets
SNAP = float32(MAX_SIZE / 2)  # adding and subtracting it snaps a coordinate to a fixed grid

# One record with the triangle on the last axis of every field, so that LLVM vectorises the setup.
BATCH_DTYPE = np.dtype(
    [
        ("x", float32, (3, BATCH_SIZE)),  # of the corners a, b and c, in blocks from the top left
        ("y", float32, (3, BATCH_SIZE)),
        ("w", float32, (3, BATCH_SIZE)),  # inverse depth
        ("dx", float32, (3, BATCH_SIZE)),  # of edges ab, ac and bc, with the interior on the right
        ("dy", float32, (3, BATCH_SIZE)),
        ("normals", float32, (9, BATCH_SIZE)),  # of the face, or of its three corners
        ("planes", float32, (4, 3, BATCH_SIZE)),  # of w and w × normal: value at a, -∂/∂x, ∂/∂y
        ("max_w", float32, BATCH_SIZE),
        ("intensity", int32, BATCH_SIZE),  # with flat normals
        ("left", int32, BATCH_SIZE),  # the bounding box, in blocks
        ("top", int32, BATCH_SIZE),
        ("width", int32, BATCH_SIZE),
        ("height", int32, BATCH_SIZE),
        ("large", int32, BATCH_SIZE),  # scratch space for `traversal`
        ("span_starts", int32, LANE_COUNT),
        ("span_lengths", int32, LANE_COUNT),
    ]
)


@inline
def gather_corners(
    batch: Any, projected: np.ndarray, faces: np.ndarray, normals: np.ndarray
) -> None:
    """Copy the `projected` corners and the `normals` of `faces` into `batch`."""
    for i in range(len(faces)):
        for corner in range(3):
            point = uint32(faces[i, corner])  # skips Numba's wraparound of negative indices
            batch.x[corner, i], batch.y[corner, i] = projected[0, point], projected[1, point]
            batch.w[corner, i] = projected[2, point]
            if normals.ndim == 2:  # resolved at compile time
                batch.normals[corner, i] = normals[i, corner]
            else:
                for axis in range(3):
                    batch.normals[3 * corner + axis, i] = normals[i, corner, axis]


@inline
def set_up_triangles(batch: Any, normals: np.ndarray, viewport: Any, light: Any) -> None:
    """Compute the other fields of `batch` for the gathered faces, which have these `normals`.

    `viewport` holds the window's x and y, the blocks per unit length and the centre in blocks.
    """
    window_x, window_y = float32(viewport[0]), float32(viewport[1])
    scale, centre = float32(viewport[2]), float32(viewport[3])
    x, y, w, dx, dy, n = batch.x, batch.y, batch.w, batch.dx, batch.dy, batch.normals
    for i in range(len(normals)):
        for corner in range(3):
            x[corner, i] = centre + (x[corner, i] - window_x) * scale + SNAP - SNAP
            y[corner, i] = centre - (y[corner, i] - window_y) * scale + SNAP - SNAP
            w[corner, i] *= float32(MIN_DEPTH * DEPTH_SCALE)
        ax, bx, cx, ay, by, cy = x[0, i], x[1, i], x[2, i], y[0, i], y[1, i], y[2, i]
        ux, uy, vx, vy = bx - ax, by - ay, cx - ax, cy - ay
        signed_area = ux * vy - uy * vx
        sign, area = float32(-1) if signed_area < 0 else float32(1), abs(signed_area)
        dx[0, i], dx[1, i], dx[2, i] = ux * sign, -vx * sign, (vx - ux) * sign
        dy[0, i], dy[1, i], dy[2, i] = uy * sign, -vy * sign, (vy - uy) * sign
        batch.left[i], batch.width[i] = compute_block_range(ax, bx, cx)
        batch.top[i], height = compute_block_range(ay, by, cy)
        batch.height[i] = height if area > 0 else int32(0)

        wa, wb, wc = w[0, i], w[1, i], w[2, i]
        batch.max_w[i] = max(wa, wb, wc)
        set_plane(batch, i, 0, wa, wb, wc, area)
        if normals.ndim == 2:
            cosine = n[0, i] * light[0] + n[1, i] * light[1] + n[2, i] * light[2]
            batch.intensity[i] = int32(compute_phong(abs(cosine)))
        else:
            for k in range(3):  # weighting by inverse depth corrects for perspective
                set_plane(batch, i, 1 + k, n[k, i] * wa, n[3 + k, i] * wb, n[6 + k, i] * wc, area)


@inline
def compute_block_range(a: float, b: float, c: float) -> tuple[Any, Any]:
    """Return the first block with a sample between the coordinates, and the number of blocks."""
    first = int32(min(a, b, c) + INSET)
    return first, int32(int32(max(a, b, c) - INSET) + 1 - first)


@inline
def set_plane(batch: Any, i: int, plane: int, a: float, b: float, c: float, area: float) -> None:
    """Store the linear function with corner values `a`, `b` and `c`. `area` is twice the area."""
    to_b, to_c = (b - a) / area, (c - a) / area
    batch.planes[plane, 0, i] = a
    batch.planes[plane, 1, i] = to_b * batch.dy[1, i] + to_c * batch.dy[0, i]
    batch.planes[plane, 2, i] = to_b * batch.dx[1, i] + to_c * batch.dx[0, i]


@inline
def evaluate_plane(batch: Any, i: int, plane: int, x: Any, y: Any) -> Any:
    """Evaluate a plane of triangle `i` at the offsets `x` and `y` from its corner a."""
    return y * batch.planes[plane, 2, i] + batch.planes[plane, 0, i] - x * batch.planes[plane, 1, i]
