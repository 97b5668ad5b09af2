"""Propose rotations that may align two surfaces, each centred on its centroid."""

import numpy as np

from .surface import Surface

DISTINCT_RADIUS_GAP = 0.05  # of the radius: closer principal radii leave their axes arbitrary
MAX_ANCHOR_MATCHES = 96
MAX_FACET_MATCHES = 12
FACET_SLACK = 0.03
SIGN_FLIPS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


def propose_rotations(
    fixed: Surface, moving: Surface, anchors: np.ndarray, scale: float, reflect: bool
) -> np.ndarray:
    """Return (H, 3, 3) rotations of `moving`, or reflections if `reflect` is true.

    Where the principal axes leave an angle arbitrary, it is chosen so that one of `anchors`, which
    are vertices of `moving`, meets a vertex of `fixed` with the same height and axial distance.
    """
    handedness = np.diag([1.0, 1.0, -1.0 if reflect else 1.0])
    flips = SIGN_FLIPS[:, None] * handedness
    rotations = [handedness[None], fixed.principal_axes.T @ flips @ moving.principal_axes]
    for fixed_axis, moving_axis in _match_axes(fixed, moving, scale):
        fixed_frame, moving_frame = _build_frame(fixed_axis), handedness @ _build_frame(moving_axis)
        angles = _match_anchors(fixed.vertices @ fixed_frame.T, scale * anchors @ moving_frame.T)
        spins = np.zeros((len(angles), 3, 3))
        spins[:, 0, 0] = 1
        spins[:, 1, 1] = spins[:, 2, 2] = np.cos(angles)
        spins[:, 2, 1], spins[:, 1, 2] = np.sin(angles), -np.sin(angles)
        rotations.append(fixed_frame.T @ spins @ moving_frame)
    return np.concatenate(rotations)


def _match_axes(
    fixed: Surface, moving: Surface, scale: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return pairs of axes that may correspond; none if all principal axes are distinct."""
    gaps = -np.diff(fixed.principal_radii) / fixed.radius
    if gaps.min() > DISTINCT_RADIUS_GAP:
        return []
    index = 0 if gaps[0] > gaps[1] else 2
    pairs = [(fixed.principal_axes[index], moving.principal_axes[index])]
    if gaps.max() <= DISTINCT_RADIUS_GAP:  # as in a cube: match the largest facet instead
        area, offset = scale**2 * moving.facets.areas[0], scale * moving.facets.offsets[0]
        normals, areas, offsets, _ = fixed.facets
        errors = np.abs(areas / area - 1) + np.abs(offsets - offset) / fixed.radius
        nearest = np.argsort(errors, kind="stable")[:MAX_FACET_MATCHES]
        nearest = nearest[errors[nearest] <= errors.min() + FACET_SLACK]
        pairs += [(normal, moving.facets.normals[0]) for normal in normals[nearest]]
    return [
        (sign * fixed_axis, moving_axis) for fixed_axis, moving_axis in pairs for sign in (1, -1)
    ]


def _build_frame(axis: np.ndarray) -> np.ndarray:
    """Return a rotation matrix whose first row is `axis`."""
    second = np.linalg.svd(axis[None]).Vh[1]
    return np.array([axis, second, np.cross(axis, second)])


def _match_anchors(vertices: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Return the angles about the x axis that take one of `anchors` closest to `vertices`."""
    planar, anchor_planar = (points[:, 1] + 1j * points[:, 2] for points in (vertices, anchors))
    errors = np.hypot(
        vertices[:, 0] - anchors[:, :1], np.abs(planar) - np.abs(anchor_planar)[:, None]
    )  # (anchors, vertices)
    count = min(MAX_ANCHOR_MATCHES // len(anchors), len(vertices))
    nearest = np.argpartition(errors, count - 1, axis=1)[:, :count]
    angles = np.angle(planar[nearest] * anchor_planar.conj()[:, None]).ravel()
    return angles[np.unique(angles.round(3), return_index=True)[1]]
