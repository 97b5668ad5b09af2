"""The distance between two aligned surfaces, and how much of it tessellation explains."""

from typing import NamedTuple

import numpy as np

from .proximity import IndexedSurface

MAX_CHORD_SLOPE = 0.4  # a chord leaves its arc at half of the arc's angle


class Pose(NamedTuple):
    """The similarity transform x -> scale * rotation @ x + translation."""

    rotation: np.ndarray  # (3, 3) orthogonal; its determinant is -1 for a reflection
    translation: np.ndarray
    scale: float

    def apply(self, points: np.ndarray) -> np.ndarray:
        return self.scale * points @ self.rotation.T + self.translation

    def invert(self) -> "Pose":
        translation = -self.translation @ self.rotation / self.scale
        return Pose(self.rotation.T, translation, 1 / self.scale)


class Deviation(NamedTuple):
    """Each face's sample that exceeds its allowance the most, and the samples of its openings."""

    faces: np.ndarray  # (P,) indices into the faces of the source
    points: np.ndarray  # (P, 3) in the frame of the source
    distances: np.ndarray  # (P,) in the scale of the target
    excesses: np.ndarray  # (P,) positive where the surfaces differ
    clearances: np.ndarray  # (P,) the distances of `points` from the source


def measure_deviation(
    source: IndexedSurface, target: IndexedSurface, pose: Pose, tolerance: float, faces: np.ndarray
) -> Deviation:
    """Measure from the corners, centroids and openings of `faces`, moved by `pose`, to `target`.

    Each sample is allowed the chord errors at both ends, plus `tolerance` or the noise floors.
    """
    base = max(tolerance, target.noise_floor + pose.scale * source.noise_floor)
    vertex_indices, corner_indices = np.unique(source.faces[faces], return_inverse=True)
    corners = source.corners[faces]
    centroids = corners.mean(axis=1)
    points = np.concatenate([source.vertices[vertex_indices], centroids])
    is_centroid = np.arange(len(points)) >= len(vertex_indices)
    distances, target_faces, closest = target.tree.find_closest(pose.apply(points))

    # A chord error is zero at a vertex and grows slowly from there. Without these limits, a small
    # hole or a shallow bend would disappear in the chord error of a large face.
    limits = MAX_CHORD_SLOPE * _measure_corner_distances(closest, target.corners[target_faces])
    reach = MAX_CHORD_SLOPE * pose.scale * _measure_corner_distances(centroids, corners)
    limits[is_centroid] = np.minimum(
        limits[is_centroid], distances[corner_indices].max(axis=1) + reach
    )

    source_errors = np.r_[np.zeros(len(vertex_indices)), source.chord_errors[faces]]
    target_errors = target.chord_errors[target_faces]

    def compute_excesses() -> np.ndarray:
        return distances - base - pose.scale * source_errors - np.minimum(target_errors, limits)

    largest_errors = target.chord_errors.max() + pose.scale * source.chord_errors.max()
    excesses = compute_excesses()
    if 0 < excesses.max() <= largest_errors:  # the outline of a planar face may explain it
        is_suspect = excesses > 0
        target_errors[is_suspect] = np.maximum(
            target_errors[is_suspect], target.find_chord_errors(closest[is_suspect])
        )
        is_suspect &= is_centroid
        source_errors[is_suspect] = source.find_chord_errors(points[is_suspect])
        excesses = compute_excesses()

    samples = np.column_stack([corner_indices, np.flatnonzero(is_centroid)])  # (P, 4)
    worst = samples[np.arange(len(faces)), excesses[samples].argmax(axis=1)]
    columns = faces, points[worst], distances[worst], excesses[worst], np.zeros(len(faces))
    if not (is_selected := np.isin(source.openings.faces, faces)).any():
        return Deviation(*columns)

    # If the target is nearer to an opening than the source is, they differ by at least that much.
    points, faces, clearances = (column[is_selected] for column in source.openings)
    distances = pose.scale * clearances - target.tree.find_closest(pose.apply(points)).distances
    openings = faces, points, distances, distances - base - largest_errors, clearances
    return Deviation(*map(np.concatenate, zip(columns, openings, strict=True)))


def _measure_corner_distances(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return the distance from each of (P, 3) `points` to the nearest of its three `corners`."""
    offsets = corners - points[:, None]
    return np.sqrt(np.vecdot(offsets, offsets).min(axis=1))
