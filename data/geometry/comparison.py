"""Decide whether two meshes are identical, scaled, mirrored or different parts."""

from typing import Literal, NamedTuple

import numpy as np

from .candidates import are_compatible, are_volumes_compatible, infer_unit_scale
from .deviation import Pose, measure_deviation
from .measures import measure_surface
from .proximity import IndexedSurface
from .registration import register_surfaces

type Relation = Literal["identical", "scaled", "mirrored", "different"]

# Barycentric coordinates of a face's corners, edge midpoints and centroid.
DENSE_SAMPLES = np.vstack([np.eye(3), (1 - np.eye(3)) / 2, np.full(3, 1 / 3)])


class Match(NamedTuple):
    relation: Relation
    pose: Pose  # from the second surface to the first
    scale: float  # that of `pose`, excluding a conversion of units


class Differences(NamedTuple):
    """Where one surface leaves another, in the frame and the scale of the first surface."""

    max_distance: float
    farthest_point: np.ndarray
    points: np.ndarray  # (P, 3) the samples that tessellation and the tolerance do not explain
    distances: np.ndarray  # (P,)


def match_surfaces(
    first: IndexedSurface, second: IndexedSurface, tolerance: float = 0.0
) -> Match | None:
    """Return how `second` maps onto `first` to within `tolerance` mm, or None if it does not.

    A mirror image of another size is `mirrored`, with a `scale` other than 1.
    """
    measures = measure_surface(first), measure_surface(second)
    unit_scale = float(infer_unit_scale(*measures))
    for any_scale in (False, True):
        if not are_compatible(*measures, tolerance, any_scale=any_scale):
            continue
        scale = None if any_scale else unit_scale
        for reflect in (False, True):
            pose, is_match, _ = register_surfaces(
                first, second, scale=scale, reflect=reflect, tolerance=tolerance
            )
            scale_error = _estimate_scale_error(first, second, pose) * any_scale
            if is_match and are_volumes_compatible(*measures, tolerance, pose.scale, scale_error):
                return _name_match(first, second, pose, unit_scale, reflect)
    return None


def _estimate_scale_error(first: IndexedSurface, second: IndexedSurface, pose: Pose) -> float:
    """Return the relative change of scale that moves no vertex beyond the noise floors."""
    extent = float(np.linalg.norm(first.vertices, axis=1).max())
    return (first.noise_floor + pose.scale * second.noise_floor) / extent


def _name_match(
    first: IndexedSurface, second: IndexedSurface, pose: Pose, unit_scale: float, is_reflected: bool
) -> Match:
    """Choose the simplest relation, in case a marginal pair passed only in a later search."""
    if is_reflected and (symmetry := register_surfaces(first, first, reflect=True)).is_match:
        rotation = symmetry.pose.rotation @ pose.rotation
        pose, is_reflected = (
            Pose(rotation, symmetry.pose.apply(pose.translation), pose.scale),
            False,
        )
    scale = pose.scale / unit_scale
    if abs(scale - 1) <= _estimate_scale_error(first, second, pose):
        return Match("mirrored" if is_reflected else "identical", pose, 1.0)
    return Match("mirrored" if is_reflected else "scaled", pose, scale)


def compare_surfaces(
    first: IndexedSurface, second: IndexedSurface, tolerance: float = 0.0
) -> Match:
    """Like `match_surfaces`, but give different parts the best rigid alignment found."""
    if match := match_surfaces(first, second, tolerance):
        return match
    unit_scale = float(infer_unit_scale(measure_surface(first), measure_surface(second)))
    registration = register_surfaces(first, second, scale=unit_scale, tolerance=tolerance)
    return Match("different", registration.pose, 1.0)


def locate_differences(
    first: IndexedSurface, second: IndexedSurface, pose: Pose, tolerance: float = 0.0
) -> tuple[Differences, Differences]:
    """Return the differences of `first` from `second`, and those of `second` from `first`."""
    forward = _locate_one_way(first, second, pose.invert(), tolerance / pose.scale)
    backward = _locate_one_way(second, first, pose, tolerance)
    return (
        forward._replace(
            max_distance=pose.scale * forward.max_distance, distances=pose.scale * forward.distances
        ),
        backward._replace(
            farthest_point=pose.apply(backward.farthest_point), points=pose.apply(backward.points)
        ),
    )


def _locate_one_way(
    source: IndexedSurface, target: IndexedSurface, pose: Pose, tolerance: float
) -> Differences:
    """Return points in the frame of `source`, and distances in the scale of `target`."""
    samples = (DENSE_SAMPLES @ source.corners).reshape(-1, 3)
    distances = target.tree.find_closest(pose.apply(samples)).distances
    deviation = measure_deviation(source, target, pose, tolerance, np.arange(len(source.faces)))
    samples, distances = np.r_[samples, deviation.points], np.r_[distances, deviation.distances]
    differs = deviation.excesses > 0
    return Differences(
        float(distances.max()),
        samples[distances.argmax()],
        deviation.points[differs],
        deviation.distances[differs],
    )


def compute_file_transform(first: IndexedSurface, second: IndexedSurface, pose: Pose) -> np.ndarray:
    """Return the 4x4 matrix from the coordinates in the file of `second` to those of `first`."""
    matrix = np.eye(4)
    matrix[:3, :3] = pose.scale * pose.rotation * (second.unit or 1)
    matrix[:3, 3] = pose.apply(-second.centroid) + first.centroid
    matrix[:3] /= first.unit or 1
    return matrix
