"""Compute a canonical orientation from the surface alone, for shapes with no common up axis.

The principal axes are ambiguous in sign, and in rotation where variances are equal. Higher moments
select one candidate; candidates with equal scores are near-symmetries and give similar views.
"""

from collections.abc import Iterator

import numpy as np

from .moments import compute_area_weights, compute_mean_and_covariance, compute_raw_moments
from .normals import compute_flat_normals
from .surface import Surface

TIE_TOLERANCE = 0.01  # variances within this relative difference do not determine an axis
MAX_SYMMETRY_ORDER = 64  # the highest rotational symmetry detected, such as a gear's tooth count
MIN_HARMONIC = 1e-7  # a shape with no larger harmonic is a solid of revolution
MAX_PLANES = 12
PROBE_DIRECTION = np.array([0.79, 0.53, 0.31])  # not invariant under any common symmetry
SIGN_FLIPS = [np.diag(signs) for signs in [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]]


def compute_alignment(surface: Surface) -> np.ndarray:
    """Return the proper rotation that maps the major principal axis to X and the minor to Z."""
    points, faces = surface
    weights = compute_area_weights(points, faces)
    mean, covariance = compute_mean_and_covariance(points, faces, weights)
    # The bounding sphere depends on the pose, so derive the scale from the covariance.
    points = (points - mean) / (3 * np.sqrt(abs(covariance.trace())) or 1)
    variances, eigenvectors = np.linalg.eigh(covariance)
    minor, middle, major = eigenvectors.T
    is_prolate, is_oblate = variances[:2] > (1 - TIE_TOLERANCE) * variances[1:]

    def score_asymmetry(rotation: np.ndarray) -> float:
        """Sum the moments of orders 3 to 8. The even orders decide for centrosymmetric shapes."""
        projections = np.einsum("ni,i->n", points, PROBE_DIRECTION @ rotation)
        return compute_raw_moments(projections, faces, weights, 9)[3:].sum()

    if is_prolate and is_oblate:
        axes = find_dominant_normals(surface, weights)
        candidates = [r for axis in axes for r in generate_rotations(axis, points, faces, weights)]
    elif is_oblate:
        candidates = generate_rotations(minor, points, faces, weights)
    elif is_prolate:
        candidates = [r[[2, 0, 1]] for r in generate_rotations(major, points, faces, weights)]
    else:
        basis = np.array([major, middle, np.cross(major, middle)])
        candidates = [flip @ basis for flip in SIGN_FLIPS]
    return max(candidates, key=score_asymmetry)


def generate_rotations(
    axis: np.ndarray, points: np.ndarray, faces: np.ndarray, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the rotations that map `axis` to ±Z and a minimum of the strongest harmonic to X.

    That harmonic has order 4 for a square and 6 for a hexagon, and each minimum is a flat side.
    """
    for z in (axis, -axis):
        x = np.cross(z, np.eye(3)[abs(z).argmin()])
        x /= np.linalg.norm(x)
        complex_basis = x + 1j * np.cross(z, x)
        outline = np.einsum("ni,i->n", points, complex_basis)
        outline /= abs(outline).max() or 1
        harmonics = compute_raw_moments(outline, faces, weights, MAX_SYMMETRY_ORDER + 1)
        order = 2 + abs(harmonics[2:]).argmax()
        for minimum in range(order if abs(harmonics[order]) > MIN_HARMONIC else 1):
            angle = (np.angle(harmonics[order]) + (2 * minimum + 1) * np.pi) / order
            rotated = complex_basis * np.exp(-1j * angle)
            yield np.array([rotated.real, rotated.imag, z])


def find_dominant_normals(surface: Surface, weights: np.ndarray) -> list[np.ndarray]:
    """Return the face normals with the largest total area, for isotropic shapes such as a cube."""
    normals, remaining = compute_flat_normals(*surface), weights.copy()
    planes = []
    while len(planes) < MAX_PLANES and remaining.any():
        normal = normals[remaining.argmax()].astype(np.float64)
        is_parallel = abs(normals @ normal) > 0.9999
        planes.append((remaining[is_parallel].sum(), normal))
        remaining[is_parallel] = 0
    threshold = (1 - TIE_TOLERANCE) * max(area for area, _ in planes)
    return [normal / np.linalg.norm(normal) for area, normal in planes if area > threshold]
