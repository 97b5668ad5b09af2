"""Linear blend skinning, shared by glTF and COLLADA."""

from typing import NamedTuple

import numpy as np

from .repair import validate_indices


class Influences(NamedTuple):
    """Parallel arrays with one entry per (vertex, joint) pair."""

    vertices: np.ndarray
    joints: np.ndarray
    weights: np.ndarray


def skin_vertices(vertices: np.ndarray, influences: Influences, matrices: np.ndarray) -> np.ndarray:
    """Return (N, 3) `vertices` blended by the (J, 4, 4) joint `matrices`.

    Weights are normalised per vertex. A vertex without weight keeps its position.
    """
    rows, joints, weights = (array[influences.weights != 0] for array in influences)
    joints = validate_indices(joints, len(matrices), "joint")
    totals = np.bincount(rows, weights, len(vertices))
    x, y, z = vertices[rows].T
    skinned = np.array(vertices, np.float64)
    for axis in range(3):
        a, b, c, shift = matrices[joints, axis].T
        sums = np.bincount(rows, weights * (a * x + b * y + c * z + shift), len(vertices))
        np.divide(sums, totals, out=skinned[:, axis], where=totals != 0)
    return skinned
