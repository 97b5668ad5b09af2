"""The rotation from a mesh's coordinate system to the rig's."""

import numpy as np

from ..data.errors import make_choice_error
from ..data.mesh import Mesh
from .alignment import compute_alignment
from .normalisation import normalise_mesh
from .options import RenderOptions
from .surface import deduplicate_faces, merge_points

UP_ROTATIONS = {
    "x": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "y": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "z": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
}


def compute_rotation(mesh: Mesh, options: RenderOptions, up: str, content_hash: str) -> np.ndarray:
    """Return the (3, 3) matrix, for column vectors, that applies `up`, `rotate` and `align`."""
    if up not in UP_ROTATIONS:
        raise make_choice_error("up axis", up, UP_ROTATIONS)
    rotation = np.array(UP_ROTATIONS[up], np.float64)
    if options.rotate != "none":
        rotation = sample_rotation(options.rotate, options.seed, content_hash) @ rotation
    if options.align:
        surface = deduplicate_faces(merge_points(normalise_mesh(mesh, rotation)))
        rotation = compute_alignment(surface) @ rotation
    return rotation


def sample_rotation(mode: str, seed: int, content_hash: str) -> np.ndarray:
    """Sample uniformly from SO(3), or about Z if `mode` is "up", with a Gaussian quaternion."""
    quaternion = np.random.default_rng([seed, int(content_hash or "0", 16)]).standard_normal(4)
    if mode == "up":
        quaternion[1:3] = 0
    w, x, y, z = quaternion / np.linalg.norm(quaternion)
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * skew + 2 * skew @ skew
