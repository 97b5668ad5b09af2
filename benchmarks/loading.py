"""`load_mesh` beside `trimesh.load_mesh`, on the same files in every common format."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import trimesh
from context import BenchmarkContext
from harness import Row, format_speedup, measure_median
from inputs import generate_scan

from mvpipe.data import load_mesh

EXPORT_OPTIONS: dict[str, dict[str, Any]] = {
    "mesh.off": {},
    "mesh.obj": {},
    "binary.stl": {},
    "text.stl": {"file_type": "stl_ascii"},
    "binary.ply": {},
    "text.ply": {"encoding": "ascii"},
    "mesh.glb": {},
    "mesh.3mf": {},
    "mesh.dae": {},
}
XML_SUFFIXES = (".3mf", ".dae")  # too slow to export with a million faces


def time_formats(context: BenchmarkContext) -> Iterator[Row]:
    directory = context.create_directory("loading")
    for name, options in EXPORT_OPTIONS.items():
        path, durations, speedups = directory / name, [], []
        face_counts = [18, context.scale_count(20_000)]
        if path.suffix not in XML_SUFFIXES:
            face_counts.append(context.scale_count(1_000_000))
        for face_count in face_counts:
            mesh = generate_scan(face_count)
            trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(path, **options)
            if not durations:  # imports and compiles the readers
                load_mesh(path)
                trimesh.load_mesh(path)
            seconds = _time_loader(load_mesh, path)
            durations.append(f"{1e3 * seconds:,.3g}" if seconds < 0.1 else f"{1e3 * seconds:,.0f}")
            speedups.append(format_speedup(_time_loader(trimesh.load_mesh, path), seconds))
        yield Row(
            f"`load_mesh`, {name}, {' / '.join(f'{count:,}' for count in face_counts)} faces",
            f"{' / '.join(durations)} ms",
            "`trimesh.load_mesh`",
            " / ".join(speedups),
            "0.77×",
        )


def _time_loader(load: Callable[[Path], object], path: Path) -> float:
    return measure_median(partial(load, path), max_count=100, budget=0.2)
