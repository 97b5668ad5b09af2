"""A welded mesh with the derived quantities that measurement and comparison share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from ..errors import MeshError
from ..mesh import Mesh
from .chords import COPLANAR_ANGLE, Adjacency, estimate_chord_errors
from .cylinders import Strips, find_strips

WELD_BITS = 21  # per coordinate, so that a vertex packs into one int64
EXPORT_PRECISION = 0.01  # in millimetres; a small part is taken to be more precise


class Facets(NamedTuple):
    """Connected sets of coplanar faces, in descending order of area."""

    normals: np.ndarray  # (K, 3)
    areas: np.ndarray  # (K,)
    offsets: np.ndarray  # (K,) distance of each plane from the centroid
    largest_faces: np.ndarray  # (K,)


class Surface:
    """The triangles of `mesh` in millimetres, translated by `-centroid`."""

    def __init__(self, mesh: Mesh, name: str = "The mesh") -> None:
        self.name, self.unit = name, mesh.unit
        vertices = np.asarray(mesh.vertices, np.float64) * (mesh.unit or 1)
        vertices, faces = weld_vertices(vertices, mesh.faces)
        corners = vertices[faces]
        area_vectors = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
        areas = np.linalg.norm(area_vectors, axis=1)
        has_area = areas > 0
        if not has_area.any():
            raise MeshError(f"{name} has no surface: every face has zero area.")
        self.faces = faces[has_area]
        self.areas = areas[has_area]
        self.normals = area_vectors[has_area] / self.areas[:, None]
        self.centroid = np.average(corners[has_area].mean(axis=1), axis=0, weights=self.areas)
        self.vertices = vertices - self.centroid
        self.corners = self.vertices[self.faces]  # (F, 3, 3)
        self.rounding_error = estimate_rounding_error(mesh.vertices) * (mesh.unit or 1)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The (3, 3) second moments of the surface, integrated exactly over each triangle."""
        points = np.concatenate([self.corners, self.corners.sum(axis=1, keepdims=True)], axis=1)
        weighted = points * (self.areas / (12 * self.areas.sum()))[:, None, None]
        return weighted.reshape(-1, 3).T @ points.reshape(-1, 3)

    @cached_property
    def principal_axes(self) -> np.ndarray:
        """A rotation matrix whose rows are the axes of `principal_radii`."""
        axes = np.linalg.eigh(self.covariance).eigenvectors.T[::-1]
        return axes * np.sign(np.linalg.det(axes))

    @cached_property
    def principal_radii(self) -> np.ndarray:
        """The square roots of the principal moments, in descending order."""
        return np.sqrt(np.linalg.eigvalsh(self.covariance)[::-1].clip(0))

    @cached_property
    def radius(self) -> float:
        """The RMS distance of the surface from its centroid."""
        return float(np.linalg.norm(self.principal_radii))

    @cached_property
    def vertex_error(self) -> float:
        """How far a vertex may be from the true surface."""
        width = float(self.principal_radii[1])
        return float(np.clip(EXPORT_PRECISION, 2e-5 * width, 3e-4 * width)) + self.rounding_error

    @cached_property
    def noise_floor(self) -> float:
        """The error that any point may have, even on a planar face.

        It also covers irregular faces whose chord error is underestimated: a mesh is not much more
        precise anywhere than at its coarsest irregular face.
        """
        coarsest = float(self.chord_errors[~self.strips.is_strip].max(initial=0))
        irregularity = min(0.08 * coarsest, 2e-3 * float(self.principal_radii[1]))
        return max(self.vertex_error, irregularity + self.rounding_error)

    @cached_property
    def adjacency(self) -> Adjacency:
        starts, ends = self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()
        keys = np.minimum(starts, ends) * len(self.vertices) + np.maximum(starts, ends)
        directions = np.sign(ends - starts)
        order = np.argsort(keys, kind="stable")
        is_repeat = keys[order[1:]] == keys[order[:-1]]
        first, second = order[:-1][is_repeat], order[1:][is_repeat]
        faces = np.column_stack([first, second]) // 3
        cosines = np.vecdot(self.normals[faces[:, 0]], self.normals[faces[:, 1]])
        cosines *= -directions[first] * directions[second]  # corrects inconsistent winding
        lengths = np.linalg.norm(self.vertices[starts[first]] - self.vertices[ends[first]], axis=1)
        is_first, is_last = np.r_[True, ~is_repeat], np.r_[~is_repeat, True]
        balances = np.add.reduceat(directions[order], np.flatnonzero(is_first))
        unpaired = order[is_first & is_last]
        return Adjacency(
            np.column_stack([starts[first], ends[first]]),
            faces,
            np.arccos(cosines.clip(-1, 1)),
            2 * self.areas[faces] / lengths[:, None],
            not balances.any(),
            np.column_stack([starts[unpaired], ends[unpaired]]),
            unpaired // 3,
        )

    @cached_property
    def chord_errors(self) -> np.ndarray:
        """(F,) A bound on each face's distance from the curved surface that it approximates."""
        return estimate_chord_errors(self.vertices, self.adjacency, self.areas, self.facet_labels)

    @cached_property
    def strips(self) -> Strips:
        centroids = self.corners.mean(axis=1)
        return find_strips(
            self.vertices, self.adjacency, self.areas, self.normals, centroids, self.facet_labels
        )

    @cached_property
    def facet_labels(self) -> np.ndarray:
        pairs = self.adjacency.faces[self.adjacency.angles < COPLANAR_ANGLE]
        graph = scipy.sparse.coo_array(
            (np.ones(len(pairs), bool), pairs.T), shape=(len(self.faces),) * 2
        )
        return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]

    @cached_property
    def facets(self) -> Facets:
        labels = self.facet_labels
        areas = np.bincount(labels, self.areas)
        by_area = np.argsort(-self.areas, kind="stable")
        largest_faces = by_area[np.unique(labels[by_area], return_index=True)[1]]
        order = np.argsort(-areas, kind="stable")
        normals = self.normals[largest_faces[order]]
        offsets = np.vecdot(normals, self.corners[largest_faces[order], 0])
        return Facets(normals, areas[order], np.abs(offsets), largest_faces[order])


def estimate_rounding_error(vertices: np.ndarray) -> float:
    """Bound the error of coordinates that have six digits, or else the precision of float32."""
    largest = float(np.abs(vertices).max())
    digits = vertices * 10.0 ** (5 - np.floor(np.log10(np.abs(vertices).clip(1e-30))))
    has_six_digits = np.abs(digits - digits.round()).max() < 0.1  # the margin covers float32
    return largest * (3e-6 if has_six_digits else 5e-7)


def weld_vertices(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge coincident vertices. Drop collapsed faces, duplicate faces and unused vertices."""
    cell_size = np.ptp(vertices, axis=0).max() / (2**WELD_BITS - 2) or 1.0
    cells = np.rint((vertices - vertices.min(axis=0)) / cell_size).astype(np.int64)
    keys = cells[:, 0] << 2 * WELD_BITS | cells[:, 1] << WELD_BITS | cells[:, 2]
    _, representatives, inverse = np.unique(keys, return_index=True, return_inverse=True)
    faces = inverse[faces]
    sorted_faces = np.sort(faces, axis=1)
    order = np.lexsort(sorted_faces.T)
    is_first = np.r_[True, np.diff(sorted_faces[order], axis=0).any(axis=1)]
    faces = faces[order[is_first & np.diff(sorted_faces[order], axis=1).all(axis=1)]]
    is_used = np.bincount(faces.ravel(), minlength=len(representatives)) > 0
    return vertices[representatives[is_used]], (np.cumsum(is_used) - 1)[faces]
