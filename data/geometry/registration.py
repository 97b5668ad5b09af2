"""Find the pose that aligns one surface with another."""

from typing import NamedTuple

import numpy as np
import scipy

from .chords import SAFETY_FACTOR
from .deviation import Deviation, Pose, measure_deviation
from .hypotheses import propose_rotations
from .proximity import AREA_SAMPLE_COUNT, FIT_SAMPLE_COUNT, IndexedSurface

MAX_ATTEMPTS = 6
MAX_ITERATIONS = 12
PROBE_COUNT = 4
SCREENING_FACE_COUNT = 128
MAX_HYPOTHESIS_ERROR = 0.1  # of the radius: how far a correct unrefined rotation may leave a probe
MIN_NORMAL_COSINE = 0.5
DEAD_ZONE = 1 / SAFETY_FACTOR  # of a sample's chord errors


class Registration(NamedTuple):
    pose: Pose  # from the moving surface to the fixed one
    is_match: bool  # both surfaces are within their allowances of each other
    fit_error: float  # the mean distance of the moving surface from the fixed one


def register_surfaces(
    fixed: IndexedSurface,
    moving: IndexedSurface,
    *,
    scale: float | None = 1.0,
    reflect: bool = False,
    tolerance: float = 0.0,
) -> Registration:
    """Search for a pose at which `moving` matches `fixed`, or else return the closest one tried.

    `scale=None` estimates the scale. Each attempt refines the rotation that best fits a few probe
    points, and the samples at which it fails become probes. A small hole thereby decides between
    rotations that the rest of a symmetric part cannot tell apart.
    """
    initial_scale = scale or fixed.radius / moving.radius
    probes = moving.fit_samples[0][: FIT_SAMPLE_COUNT : FIT_SAMPLE_COUNT // (2 * PROBE_COUNT)]
    clearances = np.zeros(len(probes))
    anchors = moving.vertices[[np.vecdot(moving.vertices, moving.vertices).argmax()]]
    failed_faces = np.empty(0, np.intp)
    attempts: list[Registration] = []
    tried_rotations, failed_distance = [], np.inf
    for _ in range(MAX_ATTEMPTS):
        rotations = propose_rotations(fixed, moving, anchors, initial_scale, reflect)
        for rotation in tried_rotations:
            rotations = rotations[np.abs(rotations - rotation).max(axis=(1, 2)) > 1e-3]
        if not len(rotations):
            break
        moved_probes = (initial_scale * probes @ rotations.mT).reshape(-1, 3)
        distances = fixed.tree.find_closest(moved_probes).distances.reshape(len(rotations), -1)
        distances = np.abs(distances - initial_scale * clearances)
        # Of the rotations that tessellation noise cannot separate, the first is the simplest.
        costs = np.linalg.norm(distances, axis=1)
        best = np.argmax(costs <= costs.min() + fixed.noise_floor)
        limit = MAX_HYPOTHESIS_ERROR * fixed.radius + tolerance
        if len(tried_rotations) > 1:
            limit = min(limit, 0.8 * failed_distance)
        if attempts and distances[best].max() > limit:
            break

        tried_rotations.append(rotations[best])
        initial = Pose(rotations[best], np.zeros(3), initial_scale)
        refined = refine_pose(fixed, moving, initial, failed_faces, tolerance, scale is None)
        errors = [_measure_fit_error(fixed, moving, pose) for pose in (initial, refined)]
        if errors[0] < errors[1]:  # a feature that differs has drawn the refinement off centre
            is_match = _verify_pose(fixed, moving, initial, tolerance)[1]
            attempts.append(Registration(initial, is_match, errors[0]))
            if is_match:
                return attempts[-1]
        deviation, is_match = _verify_pose(fixed, moving, refined, tolerance)
        attempts.append(Registration(refined, is_match, errors[1]))
        if is_match:
            return attempts[-1]
        worst = np.argsort(-deviation.excesses)[:PROBE_COUNT]
        if deviation.excesses[worst[0]] <= 0:  # `moving` is only a part of `fixed`
            break
        probes = np.concatenate([probes, deviation.points[worst]])
        clearances = np.concatenate([clearances, deviation.clearances[worst]])
        anchors = moving.corners[deviation.faces[worst[0]]]
        failed_faces = np.concatenate([failed_faces, deviation.faces[worst]])
        failed_distance = deviation.distances[worst[0]]

    def measure_error(attempt: Registration) -> float:
        """Count the probes too, since samples by area miss a hole that is in the wrong position."""
        distances = fixed.tree.find_closest(attempt.pose.apply(probes)).distances
        probe_errors = np.abs(distances - attempt.pose.scale * clearances)
        return attempt.fit_error + float(probe_errors.sum()) / AREA_SAMPLE_COUNT

    return min(attempts, key=measure_error)


def refine_pose(
    fixed: IndexedSurface,
    moving: IndexedSurface,
    pose: Pose,
    extra_faces: np.ndarray,
    tolerance: float,
    estimate_scale: bool,
) -> Pose:
    """Run point-to-plane ICP from `pose`, on the fit samples and the centroids of `extra_faces`.

    A sample's weight is the inverse of its squared allowance, so planar faces position the part
    and facets of curved ones do not. The Cauchy loss ignores regions that differ.
    """
    points, faces = moving.fit_samples
    points = np.concatenate([points, moving.corners[extra_faces].mean(axis=1)])
    faces = np.concatenate([faces, extra_faces])
    base = tolerance + fixed.noise_floor + pose.scale * moving.noise_floor
    parameter_count = 7 if estimate_scale else 6
    for _ in range(MAX_ITERATIONS):
        moved = pose.apply(points)
        distances, fixed_faces, closest = fixed.tree.find_closest(moved)
        normals = fixed.normals[fixed_faces]
        chord_errors = fixed.chord_errors[fixed_faces] + pose.scale * moving.chord_errors[faces]
        allowances = base + chord_errors
        residuals = np.vecdot(closest - moved, normals)
        # Chords lie on one side of their arcs, so the part that they explain would bias the pose.
        residuals -= residuals.clip(-DEAD_ZONE * chord_errors, DEAD_ZONE * chord_errors)
        cosines = np.abs(np.vecdot(normals, moving.normals[faces] @ pose.rotation.T))
        loss_scale = allowances + np.median(distances[:AREA_SAMPLE_COUNT])
        weights = (cosines > MIN_NORMAL_COSINE) / allowances / np.hypot(1, distances / loss_scale)

        arms = moved / fixed.radius
        jacobian = np.column_stack([normals, np.cross(arms, normals), np.vecdot(arms, normals)])
        jacobian = jacobian[:, :parameter_count]
        step = np.zeros(7)
        step[:parameter_count] = np.linalg.lstsq(
            jacobian * weights[:, None], residuals * weights, rcond=1e-4
        )[0]
        rotation = scipy.spatial.transform.Rotation.from_rotvec(
            step[3:6] / fixed.radius
        ).as_matrix()
        factor = float(np.exp(np.clip(step[6] / fixed.radius, -0.1, 0.1)))
        translation = factor * rotation @ pose.translation + step[:3]
        pose = Pose(rotation @ pose.rotation, translation, factor * pose.scale)
        if (np.abs(jacobian @ step[:parameter_count]) < 0.1 * (allowances - tolerance)).all():
            break
    return pose


def _measure_fit_error(fixed: IndexedSurface, moving: IndexedSurface, pose: Pose) -> float:
    points = moving.fit_samples[0][:AREA_SAMPLE_COUNT]
    return float(fixed.tree.find_closest(pose.apply(points)).distances.mean())


def _verify_pose(
    fixed: IndexedSurface, moving: IndexedSurface, pose: Pose, tolerance: float
) -> tuple[Deviation, bool]:
    """Return the deviation of `moving`, and whether the surfaces match in both directions."""
    screening_faces, other_faces = np.split(moving.shuffled_faces, [SCREENING_FACE_COUNT])
    deviation = measure_deviation(moving, fixed, pose, tolerance, screening_faces)
    if deviation.excesses.max() <= 0 and len(other_faces):
        deviation = measure_deviation(moving, fixed, pose, tolerance, np.sort(other_faces))
    if deviation.excesses.max() > 0:
        return deviation, False
    all_faces = np.arange(len(fixed.faces))
    reverse = measure_deviation(fixed, moving, pose.invert(), tolerance / pose.scale, all_faces)
    return deviation, bool(reverse.excesses.max() <= 0)
