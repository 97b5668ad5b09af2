"""Sample points in the openings of a thin sheet.

The wall of a hole in a thin sheet is everywhere close to the faces of a sheet without that hole,
and a surface without thickness has no wall at all. Only a point inside the hole tells them apart.
"""

import numpy as np

from .chords import CREASE_ANGLE
from .surface import Surface

THIN_WALL_RATIO = 8  # of the wall's own allowance: a centroid reveals any thicker wall
OFFSETS = np.array([1, 3, 9])  # in lengths of the edge, which exceed its chord error


def sample_openings(surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Return (P, 3) points beyond thin walls and open edges, and the face that each belongs to."""
    adjacency, allowances = surface.adjacency, surface.chord_errors + surface.noise_floor
    is_thin = adjacency.heights < THIN_WALL_RATIO * allowances[adjacency.faces]
    creases, sides = np.nonzero(is_thin & (adjacency.angles >= CREASE_ANGLE)[:, None])
    walls = adjacency.faces[creases, sides]
    starts, ends = surface.vertices[adjacency.edges[creases].T]
    wall_steps = surface.normals[walls] * np.linalg.norm(ends - starts, axis=1, keepdims=True)
    wall_origins = (starts + ends) / 2

    starts, ends = surface.vertices[adjacency.open_edges.T]
    open_steps = np.cross(ends - starts, surface.normals[adjacency.open_faces])

    # The winding may be inconsistent, so both sides of a wall are sampled.
    origins = np.concatenate([wall_origins, wall_origins, (starts + ends) / 2])
    steps = np.concatenate([wall_steps, -wall_steps, open_steps])
    faces = np.concatenate([walls, walls, adjacency.open_faces])
    points = origins + OFFSETS[:, None, None] * steps
    return points.reshape(-1, 3), np.tile(faces, len(OFFSETS))
