"""Closest-point queries on a surface, through libigl's bounding-volume hierarchy."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .openings import sample_openings
from .surface import Surface

TIER_RATIO = 3
TIER_COUNT = 5
FIT_SAMPLE_COUNT = 192
AREA_SAMPLE_COUNT = FIT_SAMPLE_COUNT // 2
SAMPLED_FACET_COUNT = 10


class ClosestPoints(NamedTuple):
    distances: np.ndarray  # (P,)
    faces: np.ndarray  # (P,)
    points: np.ndarray  # (P, 3)


class Openings(NamedTuple):
    points: np.ndarray  # (P, 3) off the surface
    faces: np.ndarray  # (P,)
    clearances: np.ndarray  # (P,) the distance of each point from the surface


class FaceTree:
    """A search tree over the faces of `surface` that `face_indices` selects."""

    def __init__(self, surface: Surface, face_indices: np.ndarray) -> None:
        import igl  # only a subprocess that compares meshes pays for this import

        self._face_indices = face_indices
        self._arrays = surface.vertices, surface.faces[face_indices]
        self._tree = igl.AABB()
        self._tree.init(*self._arrays)

    def find_closest(self, points: np.ndarray) -> ClosestPoints:
        results = self._tree.squared_distance(*self._arrays, points)
        squared_distances, faces, closest = map(np.asarray, results)
        return ClosestPoints(np.sqrt(squared_distances), self._face_indices[faces], closest)


class IndexedSurface(Surface):
    """A `Surface` with search trees and sample points, each built on first use."""

    @cached_property
    def tree(self) -> FaceTree:
        return FaceTree(self, np.arange(len(self.faces)))

    @cached_property
    def shuffled_faces(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.faces))

    @cached_property
    def fit_samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and their faces: random by area, random on precise faces, and on large facets.

        The last ones position a thin sheet by its edges, which random points seldom hit.
        """
        rng = np.random.default_rng(0)
        precisions = 1 / (self.chord_errors + self.noise_floor) ** 2
        terms = self.areas, self.areas, precisions, precisions * np.sqrt(self.areas)
        faces = np.concatenate(
            [rng.choice(len(term), FIT_SAMPLE_COUNT // 4, p=term / term.sum()) for term in terms]
        )
        weights = rng.dirichlet([2, 2, 2], FIT_SAMPLE_COUNT)
        facet_faces = self.facets.largest_faces[:SAMPLED_FACET_COUNT]
        faces = np.concatenate([faces, facet_faces.repeat(3)])
        weights = np.concatenate([weights, np.tile(0.1 + 0.7 * np.eye(3), (len(facet_faces), 1))])
        return np.einsum("pc,pcx->px", weights, self.corners[faces]), faces

    @cached_property
    def openings(self) -> Openings:
        points, faces = sample_openings(self)
        clearances = self.tree.find_closest(points).distances if len(points) else np.empty(0)
        is_clear = clearances > self.chord_errors.max() + self.noise_floor
        return Openings(points[is_clear], faces[is_clear], clearances[is_clear])

    def find_chord_errors(self, points: np.ndarray) -> np.ndarray:
        """Return, per point, the largest chord error of a face that is within that error of it.

        A planar face has no chord error, but its outline has that of the adjacent curved face.
        """
        errors = np.zeros(len(points))
        for tree in self._tier_trees:
            distances, faces, _ = tree.find_closest(points)
            face_errors = self.chord_errors[faces]
            errors = np.maximum(errors, face_errors * (distances <= face_errors))
        return errors

    @cached_property
    def _tier_trees(self) -> list[FaceTree]:
        """One tree per range of chord errors, so that a precise face hides no coarse one."""
        curved = np.flatnonzero(self.chord_errors > self.noise_floor / 2)
        ratios = self.chord_errors.max() / self.chord_errors[curved]
        tiers = np.minimum(np.log(ratios) // np.log(TIER_RATIO), TIER_COUNT - 1)
        return [FaceTree(self, curved[tiers == tier]) for tier in np.unique(tiers)]
