"""The comparison of two meshes, with the geometry that its page shows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...data.geometry.chords import CREASE_ANGLE
from ...data.geometry.comparison import (
    Relation,
    compare_surfaces,
    compute_file_transform,
    locate_differences,
)
from ...data.geometry.dimensions import measure_dimensions
from ...data.geometry.proximity import IndexedSurface
from ..tables import format_dimensions

MAX_DRAWN_ELEMENTS = 20_000


@dataclass(frozen=True)
class Comparison:
    mesh_a: str
    mesh_b: str
    relation: Relation
    max_deviation: float  # between the aligned meshes, in the units of A
    location: list[float]  # of `max_deviation`, in the coordinates of A
    scale: float  # by which B is multiplied to match A, excluding a conversion of units
    transform: list[list[float]]  # 4x4, from the coordinates of B to those of A
    oriented_dimensions: list[list[float]]  # of A and of B, in millimetres

    def __str__(self) -> str:
        scale = f", scale {self.scale:.5g}" * (self.scale != 1)
        location = ", ".join(f"{coordinate:.4g}" for coordinate in self.location)
        lines = [f"{self.relation}{scale}", f"max deviation {self.max_deviation:.3g}"]
        lines[1] += f" at ({location})" * (self.relation == "different")
        pairs = zip((self.mesh_a, self.mesh_b), self.oriented_dimensions, strict=True)
        return "\n  ".join(lines + [f"{name}: {format_dimensions(sides)}" for name, sides in pairs])


class Drawing(NamedTuple):
    """A mesh and its differences from the other one, in the coordinates of A."""

    triangles: np.ndarray  # (F, 3, 3)
    creases: np.ndarray  # (E, 2, 3)
    points: np.ndarray  # (P, 3)
    distances: np.ndarray  # (P,)


def compare_parts(
    first: IndexedSurface, second: IndexedSurface, tolerance: float
) -> tuple[Comparison, list[Drawing]]:
    relation, pose, scale = compare_surfaces(first, second, tolerance)
    differences, unit = locate_differences(first, second, pose, tolerance), first.unit or 1

    def convert_to_file(points: np.ndarray) -> np.ndarray:
        return (points + first.centroid) / unit

    drawings = []
    all_vertices = first.vertices, pose.apply(second.vertices)
    for surface, vertices, side in zip((first, second), all_vertices, differences, strict=True):
        vertices, adjacency = convert_to_file(vertices), surface.adjacency
        drawings.append(
            Drawing(
                vertices[_subsample(surface.faces)],
                vertices[_subsample(adjacency.edges[adjacency.angles >= CREASE_ANGLE])],
                convert_to_file(_subsample(side.points)),
                _subsample(side.distances) / unit,
            )
        )
    farthest = max(differences, key=lambda side: side.max_distance)
    comparison = Comparison(
        *(first.name, second.name, relation),
        max_deviation=farthest.max_distance / unit,
        location=convert_to_file(farthest.farthest_point).tolist(),
        scale=scale,
        transform=compute_file_transform(first, second, pose).tolist(),
        oriented_dimensions=[measure_dimensions(surface).tolist() for surface in (first, second)],
    )
    return comparison, drawings


def _subsample(array: np.ndarray) -> np.ndarray:
    return array[:: len(array) // MAX_DRAWN_ELEMENTS + 1]
