"""Measures that depend on neither pose nor tessellation, and the bounds of their errors."""

from typing import NamedTuple

import numpy as np

from .chords import CREASE_ANGLE
from .surface import Surface

MIN_RELATIVE_ERROR = 2e-4
STRIP_ERROR = 0.1  # of the volume between a strip and its cylinder


class PartMeasures(NamedTuple):
    """Lengths are in millimetres; a file without a unit is read as millimetres.

    In a table made by `stack_measures`, each field has a leading axis over the shapes.
    """

    area: np.ndarray
    volume: np.ndarray  # with cylinders made round; NaN unless closed and consistently wound
    radii: np.ndarray  # (3,) the square roots of the principal moments, in descending order
    mean_error: np.ndarray  # a bound on the error of `volume`, divided by `area`
    relative_error: np.ndarray  # a bound on the error of `radii` and of the root of `area`
    unit: np.ndarray  # millimetres per unit of the file, or NaN if it defines none

    @property
    def radius(self) -> np.ndarray:
        return np.linalg.norm(self.radii, axis=-1)

    def select(self, indices: np.ndarray | int) -> "PartMeasures":
        return PartMeasures(*(column[indices] for column in self))


def measure_surface(surface: Surface) -> PartMeasures:
    area, volume = surface.areas.sum(), np.float64(np.nan)
    is_strip, depths = surface.strips
    if surface.adjacency.is_closed:
        heights = np.vecdot(surface.normals, surface.corners[:, 0])
        volume = np.abs(surface.areas @ (heights / 3 + depths))
    error_volumes = surface.areas * surface.chord_errors

    # A polygon with segments of angle a has a**2 / 6 less area than its circle. That overstates
    # the error of a mostly planar part, whose volume bounds it better.
    adjacency = surface.adjacency
    angles = adjacency.angles * (adjacency.angles < CREASE_ANGLE)
    face_angles = np.zeros(len(surface.faces))
    np.maximum.at(face_angles, adjacency.faces, angles[:, None])
    with np.errstate(all="ignore"):
        by_angle = error_volumes @ face_angles**2 / error_volumes.sum() / 6
        chord_share = np.nan_to_num(np.fmin(by_angle, error_volumes.sum() / volume / 3))
    open_lengths = np.linalg.norm(np.subtract(*surface.vertices[adjacency.open_edges.T]), axis=1)
    chord_share += open_lengths @ surface.chord_errors[adjacency.open_faces] / area / 2
    face_errors = np.where(is_strip, STRIP_ERROR * np.abs(depths), surface.chord_errors)
    mean_error = surface.areas @ face_errors / area + surface.vertex_error
    relative_error = chord_share + MIN_RELATIVE_ERROR + surface.noise_floor / surface.radius
    values = area, volume, surface.principal_radii, mean_error, relative_error
    return PartMeasures(*map(np.asarray, (*values, surface.unit or np.nan)))


def stack_measures(measures: list[PartMeasures]) -> PartMeasures:
    return PartMeasures(*map(np.array, zip(*measures, strict=True)))
