"""Use measures to rule out pairs of shapes, and to find the pairs that are worth aligning.

Each function broadcasts over tables of measures.
"""

import numpy as np
import scipy

from .measures import PartMeasures

NEIGHBOUR_COUNT = 24
THIN_RADIUS = 0.02  # of the radius: keeps the logarithm of a flat part's thickness finite


def compute_log_sizes(measures: PartMeasures, *, relative: bool = False) -> np.ndarray:
    """Return (..., 4) logarithms of the principal radii and of the root of the area.

    With `relative`, they are invariant to scale.
    """
    radius = measures.radius[..., None]
    lengths = [measures.radii + THIN_RADIUS * radius, np.sqrt(measures.area)[..., None]]
    return np.log(np.concatenate(lengths, axis=-1) / (radius if relative else 1))


def infer_unit_scale(first: PartMeasures, second: PartMeasures) -> np.ndarray:
    """Return the factor that converts the measures of `second` to those of `first`.

    It is 1, unless just one file defines a unit and the sizes agree better if both use that unit.
    """
    shared = np.where(np.isnan(first.unit), 1 / second.unit, first.unit)
    shared = np.where(np.isnan(first.unit) != np.isnan(second.unit), shared, 1)
    ratio = first.radius / second.radius
    return np.where(np.abs(np.log(ratio / shared)) < np.abs(np.log(ratio)), shared, 1.0)


def compute_size_distances(first: PartMeasures, second: PartMeasures) -> np.ndarray:
    """Return the RMS logarithmic ratio of the sizes: 0.69 if one part is twice the other."""
    shift = np.log(infer_unit_scale(first, second))[..., None]
    return np.sqrt(np.mean((compute_log_sizes(first) - compute_log_sizes(second) - shift) ** 2, -1))


def are_compatible(
    first: PartMeasures, second: PartMeasures, tolerance: float = 0.0, *, any_scale: bool = False
) -> np.ndarray:
    """Return whether the measures allow the same part, with surfaces `tolerance` mm apart."""
    scale = first.radius / second.radius if any_scale else infer_unit_scale(first, second)
    differences = compute_log_sizes(first) - compute_log_sizes(second) - np.log(scale)[..., None]
    relative_error = first.relative_error + second.relative_error
    thickness = first.radii[..., 2] + THIN_RADIUS * first.radius
    scale_error = (relative_error + tolerance / thickness) * any_scale
    is_near = np.abs(differences).max(axis=-1) <= relative_error + 2 * tolerance / thickness
    return is_near & are_volumes_compatible(first, second, tolerance, scale, scale_error)


def are_volumes_compatible(
    first: PartMeasures,
    second: PartMeasures,
    tolerance: float,
    scale: np.ndarray | float,
    scale_error: np.ndarray | float,
) -> np.ndarray:
    """`scale` applies to `second`, and `scale_error` is relative. A NaN volume is compatible."""
    error = first.area * (first.mean_error + scale * second.mean_error + tolerance)
    error = error + 3 * first.volume * scale_error
    return ~(np.abs(first.volume - scale**3 * second.volume) > error)


def find_candidate_pairs(
    table: PartMeasures, tolerance: float = 0.0, *, any_scale: bool = False
) -> np.ndarray:
    """Return (K, 2) compatible pairs of rows, the lower first, in ascending order of distance.

    Only the `NEIGHBOUR_COUNT` nearest rows of each are tested, so K is linear in the row count.
    """
    keys = compute_log_sizes(table, relative=any_scale)
    ranks = np.arange(1, min(NEIGHBOUR_COUNT + 1, len(keys)) + 1)
    _, neighbours = scipy.spatial.KDTree(keys).query(keys, ranks, p=np.inf)  # pyright: ignore[reportArgumentType]
    pairs = np.column_stack([np.repeat(np.arange(len(keys)), len(ranks)), np.ravel(neighbours)])
    pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1)
    first, second = table.select(pairs[:, 0]), table.select(pairs[:, 1])
    pairs = np.unique(pairs[are_compatible(first, second, tolerance, any_scale=any_scale)], axis=0)
    distances = np.abs(keys[pairs[:, 0]] - keys[pairs[:, 1]]).max(axis=1)
    return pairs[np.argsort(distances, kind="stable")]
