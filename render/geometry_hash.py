"""An order-independent hash of a mesh's triangles."""

import numpy as np
from numpy import uint64

from ..data.jit import inline, kernel
from ..data.mesh import Mesh
from .normalisation import validate_arrays


@inline
def get_float32_bits(coordinate: float) -> uint64:
    """Return the bits of `coordinate` as float32, with -0 normalised to 0."""
    return uint64(np.float32(np.float32(coordinate) + np.float32(0)).view(np.uint32))


@inline
def mix_bits(word: uint64) -> uint64:
    """Apply one step of the SplitMix64 generator to `word`."""
    word += uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> uint64(27)) * uint64(0x94D049BB133111EB)
    return word ^ word >> uint64(31)


def hash_triangles(mesh: Mesh) -> str:
    vertices, faces = validate_arrays(mesh)
    return f"{sum_hashes(vertices, faces, np.empty(len(vertices), uint64)):016x}"


@kernel
def sum_hashes(vertices: np.ndarray, faces: np.ndarray, hashes: np.ndarray) -> uint64:
    """Sum the hashes of the corners and of the faces. Addition commutes, so no sort is needed."""
    for i in range(len(hashes)):
        xy = get_float32_bits(vertices[i, 0]) << uint64(32) | get_float32_bits(vertices[i, 1])
        hashes[i] = mix_bits(mix_bits(xy) + get_float32_bits(vertices[i, 2]))
    total = uint64(0)
    for face in range(len(faces)):
        total += mix_bits(hashes[faces[face, 0]] + hashes[faces[face, 1]] + hashes[faces[face, 2]])
    return total
