"""Zero-area faces. They cover no pixel, but a distant one would enlarge the bounding box."""

import numpy as np

from ..jit import kernel
from .validation import make_no_surface_error

MARGIN = 0.1  # around the surface's bounding box, as a fraction of its longest side


def find_outlier_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the indices of zero-area `faces` that extend past the surface's box and `MARGIN`."""
    is_degenerate, on_surface = np.empty(len(faces), bool), np.zeros(len(vertices), bool)
    _mark_degenerate(vertices, faces, is_degenerate, on_surface)
    if is_degenerate.all():
        raise make_no_surface_error("none of its faces has a finite area above zero")
    degenerate = np.flatnonzero(is_degenerate)
    detached = degenerate[~on_surface[faces[degenerate]].all(axis=1)]
    if not len(detached):
        return detached
    coordinates = vertices.compress(on_surface, axis=0).T.copy()
    low, high = coordinates.min(axis=1), coordinates.max(axis=1)
    margin, corners = MARGIN * (high - low).max(), vertices[faces[detached]]
    return detached[((corners < low - margin) | (corners > high + margin)).any(axis=(1, 2))]


@kernel
def _mark_degenerate(
    xyz: np.ndarray, faces: np.ndarray, is_degenerate: np.ndarray, on_surface: np.ndarray
) -> None:
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ux, uy, uz = xyz[b, 0] - xyz[a, 0], xyz[b, 1] - xyz[a, 1], xyz[b, 2] - xyz[a, 2]
        wx, wy, wz = xyz[c, 0] - xyz[a, 0], xyz[c, 1] - xyz[a, 1], xyz[c, 2] - xyz[a, 2]
        size = abs(ux) + abs(uy) + abs(uz) + abs(wx) + abs(wy) + abs(wz)
        scale = 1 / size if size else 0.0  # makes the test independent of the unit
        ux, uy, uz = ux * scale, uy * scale, uz * scale
        cross = abs(uy * wz - uz * wy) + abs(uz * wx - ux * wz) + abs(ux * wy - uy * wx)
        is_degenerate[face] = not cross > 1e-13 * size
        if not is_degenerate[face]:
            on_surface[a] = on_surface[b] = on_surface[c] = True
