"""Find the evenly tessellated cylinders of a mesh, whose chord error is known exactly."""

from typing import NamedTuple

import numpy as np

from .chords import COPLANAR_ANGLE, CREASE_ANGLE, Adjacency

REGULARITY = 0.03  # the relative difference up to which two angles or widths are equal


class Strips(NamedTuple):
    """A strip is a facet between two parallel bends of equal angle, beside facets of its width."""

    is_strip: np.ndarray  # (F,) whether each face is part of one
    depths: np.ndarray  # (F,) its mean distance to the cylinder along its normal; 0 for other faces


def find_strips(
    vertices: np.ndarray,
    adjacency: Adjacency,
    areas: np.ndarray,
    normals: np.ndarray,
    centroids: np.ndarray,
    facet_labels: np.ndarray,
) -> Strips:
    is_bend = (adjacency.angles >= COPLANAR_ANGLE) & (adjacency.angles < CREASE_ANGLE)
    facet_count = facet_labels.max() + 1

    # Each bend appears twice, once for the face on either side of it.
    faces, neighbours = adjacency.faces[is_bend].T.ravel(), adjacency.faces[is_bend].T[::-1].ravel()
    starts, ends = np.tile(vertices[adjacency.edges[is_bend].T], (1, 2, 1))
    lengths = np.linalg.norm(ends - starts, axis=1)
    directions = (ends - starts) / lengths[:, None]
    convexities = np.sign(np.vecdot(starts - centroids[neighbours], normals[faces]))
    angles = np.tile(adjacency.angles[is_bend], 2) * convexities
    facets, other_facets = facet_labels[faces].astype(np.int64), facet_labels[neighbours]

    strip_lengths = np.bincount(facets, lengths, facet_count) / 2
    widths = np.bincount(facet_labels, areas) / np.where(strip_lengths, strip_lengths, np.inf)
    reference_bends = np.zeros(facet_count, np.intp)
    labels, first_bends = np.unique(facets, return_index=True)
    reference_bends[labels] = first_bends
    references = reference_bends[facets]
    sines = np.linalg.norm(np.cross(directions, directions[references]), axis=1)
    width_errors = sines * strip_lengths[facets] + np.abs(widths[facets] - widths[other_facets])
    is_irregular = width_errors > REGULARITY * widths[facets]
    is_irregular |= np.abs(angles - angles[references]) > REGULARITY * np.abs(angles)

    facet_pairs = np.unique(facets * facet_count + other_facets)
    is_strip = np.bincount(facet_pairs // facet_count, minlength=facet_count) == 2
    is_strip[facets[is_irregular]] = False
    depths = np.zeros(facet_count)
    depths[is_strip] = widths[is_strip] * angles[reference_bends[is_strip]] / 12
    return Strips(is_strip[facet_labels], depths[facet_labels])
