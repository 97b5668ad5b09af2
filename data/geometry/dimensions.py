"""The dimensions of a part along its own axes, as a drawing would give them."""

import numpy as np
import scipy

from .chords import CREASE_ANGLE
from .surface import Surface

FACET_COUNT = 32
AXIS_COUNT = 4
MAX_DIRECTION_COUNT = 128
ROUNDNESS = 2e-3  # of the radius
BOX_MARGIN = 1.02  # a later candidate must be this much smaller, so that ties are stable


def measure_dimensions(surface: Surface) -> np.ndarray:
    """Return the sides of a tight oriented box around `surface`, in descending order.

    One axis is the normal of a large facet or a principal axis.
    """
    normals = surface.facets.normals[:FACET_COUNT]
    is_repeat = np.tril(np.abs(normals @ normals.T) > 1 - 1e-6, -1).any(axis=1)
    axes = [*normals[~is_repeat][:AXIS_COUNT], *surface.principal_axes]
    padding = 1e-3 * surface.radius  # so that the boxes of a flat mesh have comparable volumes
    best_sides, best_volume = np.zeros(3), np.inf
    for axis in axes:
        plane = np.linalg.svd(axis[None]).Vh[1:]
        side_normals = normals[np.abs(normals @ axis) < 1e-3] @ plane.T
        widths, is_round = _measure_outline(surface.vertices @ plane.T, side_normals)
        sides = np.array([*widths, np.ptp(surface.vertices @ axis)])
        volume = np.prod(sides + padding) / (BOX_MARGIN**3 if is_round else 1)
        if volume * BOX_MARGIN < best_volume:
            best_sides, best_volume = sides, volume
    return np.sort(best_sides)[::-1]


def _measure_outline(points: np.ndarray, side_normals: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the sides of a tight rectangle around (N, 2) `points`, and whether they are round.

    Of rectangles with nearly equal areas, prefer one along the first of `side_normals`.
    """
    try:
        outline = points[scipy.spatial.ConvexHull(points).vertices]
    except scipy.spatial.QhullError:  # collinear points
        return np.array([np.linalg.norm(np.ptp(points, axis=0)), 0.0]), False
    edges = np.roll(outline, -1, axis=0) - outline
    lengths = np.linalg.norm(edges, axis=1)

    # The distance across the flats of a tessellated circle is less than its diameter.
    design = np.column_stack([2 * outline, np.ones(len(outline))])
    centre = np.linalg.lstsq(design, np.vecdot(outline, outline))[0][:2]
    radii = np.linalg.norm(outline - centre, axis=1)
    if np.ptp(radii) < ROUNDNESS * radii.max() and lengths.max() < CREASE_ANGLE * radii.max():
        return np.full(2, 2 * radii.max()), True

    longest = np.argsort(-lengths, kind="stable")[:MAX_DIRECTION_COUNT]
    directions = np.concatenate([side_normals, edges[longest] / lengths[longest, None]])
    frames = np.stack([directions, directions[:, ::-1] * [-1, 1]], axis=1)  # (D, 2, 2)
    sides = np.ptp(frames @ outline.T, axis=2)
    areas = sides.prod(axis=1)
    return sides[np.argmax(areas <= BOX_MARGIN * areas.min())], False
