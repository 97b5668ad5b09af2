"""The demo dataset, which is generated from a seed and needs no download."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..files import atomic_write, get_cache_directory, hash_file, hash_json
from ..mesh import Mesh
from .demo_classes import GENERATORS
from .solids import concatenate_meshes

SHAPES_PER_CLASS = 20
TRAIN_SHAPES_PER_CLASS = 15


def demo_meshes(seed: int = 0, per_class: int = SHAPES_PER_CLASS) -> Iterator[tuple[str, Mesh]]:
    """Yield (label, Z-up mesh), cycling over the classes. A smaller `per_class` gives a prefix."""
    for index in range(per_class):
        for class_index, (label, generate) in enumerate(GENERATORS.items()):
            mesh = concatenate_meshes(generate(np.random.default_rng([seed, class_index, index])))
            yield label, Mesh(mesh.vertices.round(6) + 0.0, mesh.faces)  # + 0.0 turns -0 into 0


def write_off(mesh: Mesh, path: str | Path) -> None:
    """Write `mesh` to `path` as OFF, with coordinates that round-trip exactly."""
    lines = ["OFF", f"{len(mesh.vertices)} {len(mesh.faces)} 0"]
    lines += [f"{x} {y} {z}" for x, y, z in mesh.vertices.tolist()]
    lines += [f"3 {a} {b} {c}" for a, b, c in mesh.faces.tolist()]
    Path(path).write_bytes("\n".join([*lines, ""]).encode())


def ensure_demo_directory() -> Path:
    """Return the cached demo dataset, writing it once for each version of its source code."""
    modules = ("demo.py", "demo_classes.py", "solids.py")
    version = hash_json([hash_file(Path(__file__).with_name(name)) for name in modules])[:8]
    directory = get_cache_directory() / "datasets" / f"demo-{version}"
    if not directory.is_dir():
        with atomic_write(directory) as temporary:
            for position, (label, mesh) in enumerate(demo_meshes()):
                index = position // len(GENERATORS)
                split = "train" if index < TRAIN_SHAPES_PER_CLASS else "test"
                (temporary / label / split).mkdir(parents=True, exist_ok=True)
                write_off(mesh, temporary / label / split / f"{label}_{index + 1:04}.off")
    return directory
