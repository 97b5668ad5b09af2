"""Estimate how far each face of a tessellation is from the curved surface that it approximates.

The vertices of a CAD tessellation lie on the true surface, and a chord of length h across an arc
of angle a is h * a / 8 away from the arc. The angles come from the mesh itself.
"""

from typing import NamedTuple

import numpy as np

COPLANAR_ANGLE = np.radians(0.05)
CREASE_ANGLE = np.radians(35)  # coarse export presets use 30; an octagonal bar has 45
SMALL_ARC_ANGLE = np.radians(65)
MAX_LENGTH_RATIO = 6  # a chord this much longer than the next is a plane beside a fillet
SAFETY_FACTOR = 3  # staggered triangles show half of the angle that they span


class Adjacency(NamedTuple):
    edges: np.ndarray  # (E, 2) vertex indices
    faces: np.ndarray  # (E, 2) the faces that share the edge
    angles: np.ndarray  # (E,) dihedral angles: 0 if coplanar
    heights: np.ndarray  # (E, 2) the height of each face over the edge
    is_closed: bool  # every edge is traversed equally often in both directions
    open_edges: np.ndarray  # (B, 2) vertex indices of the edges of only one face, in its winding
    open_faces: np.ndarray  # (B,)


def estimate_chord_errors(
    vertices: np.ndarray, adjacency: Adjacency, areas: np.ndarray, facet_labels: np.ndarray
) -> np.ndarray:
    """Return a bound on each face's chord error. Coplanar neighbours have equal `facet_labels`."""
    faces, angles, heights = adjacency.faces, adjacency.angles, adjacency.heights
    errors, is_smooth = np.zeros(len(facet_labels)), angles < CREASE_ANGLE
    sagittas = _compute_sagittas(heights, angles)

    # An arc has at least two bends. A single one is a shallow crease between two planes.
    facets = facet_labels[faces].astype(np.int64)
    is_bend = is_smooth[:, None] & (facets != facets[:, ::-1]) & (sagittas > 0)
    bends = np.unique((facets * len(errors) + facets[:, ::-1])[is_bend])
    bend_counts = np.bincount(bends // len(errors), minlength=len(errors))
    is_arc = is_smooth & (bend_counts[facets] > 1).any(axis=1)
    np.maximum.at(errors, faces[is_arc], sagittas[is_arc])

    # A tessellator with a linear tolerance spans small fillets with few chords, at large angles.
    is_small_arc = (angles < SMALL_ARC_ANGLE)[:, None] & (sagittas <= errors.max() / 2)
    np.maximum.at(errors, faces[is_small_arc], sagittas[is_small_arc])

    # Both triangles of a quadrilateral span the same arc, but one may border only creases.
    is_similar = is_smooth & (heights.max(axis=1) < 2 * heights.min(axis=1))
    np.maximum.at(errors, faces[is_similar], errors[faces[is_similar, ::-1]])

    # The smaller facet at a curved crease takes its error: the larger one may be a plane.
    smaller_sides = np.bincount(facet_labels, areas)[facets].argmin(axis=1)
    crease_faces = faces[np.arange(len(faces)), smaller_sides][~is_smooth]
    creases = adjacency.edges[~is_smooth], crease_faces
    for edges, edge_faces in (creases, (adjacency.open_edges, adjacency.open_faces)):
        pairs, sagittas = _compute_crease_sagittas(vertices, edges)
        is_curve = (np.bincount(pairs[sagittas > 0], minlength=len(edges)) > 1)[pairs].any(axis=1)
        np.maximum.at(errors, edge_faces[pairs[is_curve]], sagittas[is_curve])
    return errors


def _compute_sagittas(lengths: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Return the errors of consecutive chords with (E, 2) `lengths` that meet at (E,) `angles`."""
    is_chord = lengths < MAX_LENGTH_RATIO * lengths[:, ::-1]
    return SAFETY_FACTOR * is_chord * lengths * angles[:, None] / 8


def _compute_crease_sagittas(
    vertices: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (K, 2) indices of consecutive `edges` along a smooth curve, and their errors."""
    ends = edges.ravel()
    order = np.argsort(ends, kind="stable")
    pairs = order[np.bincount(ends)[ends[order]] == 2].reshape(-1, 2)  # indices into `ends`
    vectors = vertices[ends[pairs ^ 1]] - vertices[ends[pairs]]  # (K, 2, 3)
    lengths = np.linalg.norm(vectors, axis=2)
    cosines = -np.vecdot(vectors[:, 0], vectors[:, 1]) / lengths.prod(axis=1)
    angles = np.arccos(cosines.clip(-1, 1))
    is_smooth = (angles > COPLANAR_ANGLE) & (angles < CREASE_ANGLE)
    return pairs // 2, _compute_sagittas(lengths, angles * is_smooth)
