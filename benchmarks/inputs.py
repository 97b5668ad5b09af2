"""Listing and sampling of mesh files, and generated meshes from a seed that nothing is tuned on."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from mvpipe.data import Mesh
from mvpipe.data.datasets import demo_meshes, open_dataset

SEED = 2027
PLY_HEADER = """ply
format binary_little_endian 1.0
element vertex {}
property float x
property float y
property float z
element face {}
property list uchar int vertex_indices
end_header
"""


def list_meshes(dataset: Path) -> list[Path]:
    return [Path(shape.source.root, shape.source.name) for shape in open_dataset(dataset).shapes]


def sample_by_size(paths: Sequence[Path], count: int) -> list[Path]:
    """Return the median file of each of `count` size strata, since a few large files dominate."""
    paths, count = sorted(paths, key=lambda path: path.stat().st_size), min(count, len(paths))
    return [paths[(2 * index + 1) * len(paths) // (2 * count)] for index in range(count)]


def write_parts(root: Path, count: int) -> Path:
    """Write `count` distinct parts to `root`/CLASS/SPLIT/."""
    for index, (label, mesh) in enumerate(islice(demo_meshes(SEED, count), count)):
        directory = root / label / ("test" if index % 5 == 0 else "train")
        directory.mkdir(parents=True, exist_ok=True)
        write_ply(mesh, directory / f"{index}.ply")
    return root


def generate_scan(face_count: int, seed: int = SEED) -> Mesh:
    """Return a noisy sinusoidal height field of about `face_count` faces."""
    side = round((face_count / 2) ** 0.5) + 1
    vertices = np.random.default_rng(seed).random((side * side, 3))
    vertices[:, :2] += 2 * np.indices((side, side)).reshape(2, -1).T
    vertices[:, 2] += side / 4 * np.sin(vertices[:, :2] * 4 / side).sum(1)
    cells = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    corners = cells + np.array([0, 1, side, 1, side + 1, side])
    return Mesh(vertices, corners.reshape(-1, 3))


def write_ply(mesh: Mesh, path: Path) -> None:
    """Write binary PLY with NumPy alone, so that the job `gpu` does not need trimesh."""
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("indices", "<i4", 3)])
    faces["count"], faces["indices"] = 3, mesh.faces
    header = PLY_HEADER.format(len(mesh.vertices), len(faces)).encode()
    path.write_bytes(header + mesh.vertices.astype("<f4").tobytes() + faces.tobytes())
