"""Score search and duplicates on a library that holds each part as STEP and as STL.

    python benchmarks/parts.py library "Mechanical Parts" --workspace parts-work
    python benchmarks/parts.py scaling 5000 50000

A random third of the parts was used to choose the constants of `mvpipe.data.geometry`.
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import trimesh
from scipy.spatial.transform import Rotation

from mvpipe.data import Mesh, load_mesh
from mvpipe.data.geometry.comparison import Relation, match_surfaces
from mvpipe.data.geometry.grouping import group_shapes
from mvpipe.data.geometry.measures import measure_surface, stack_measures
from mvpipe.data.geometry.proximity import IndexedSurface
from mvpipe.data.store.workspace import Workspace
from mvpipe.pipeline import compare_meshes, run, search
from mvpipe.pipeline.inference.geometry_cache import CACHE_FILE

type Pair = tuple[str, str]  # the ids of a STEP file and of its STL
type PartsById = dict[str, tuple[int, int]]  # the `group` and the `size` of each duplicate

FORMATS = {".step": "step", ".stp": "step", ".stl": "stl"}
SCREW = "Screw M3x10 ISO4762 8,8 A2K.step"


class Duration(NamedTuple):
    seconds: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU time)"


def list_pairs(library: Path) -> dict[str, list[Pair]]:
    files: dict[str, dict[str, str]] = defaultdict(dict)
    for path in sorted(library.rglob("*")):
        if kind := FORMATS.get(path.suffix.lower()):
            id = path.relative_to(library)
            files[id.with_suffix("").as_posix()][kind] = id.as_posix()
    pairs = [(ids["step"], ids["stl"]) for _, ids in sorted(files.items()) if len(ids) == 2]
    random.Random(0).shuffle(pairs)
    return {"tuned": pairs[: len(pairs) // 3], "unseen": pairs[len(pairs) // 3 :]}


def get_cpu_seconds() -> float:
    """Sum over this process and its running and finished children."""
    root = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [root, *root.children()])


def time_call[T](function: Callable[[], T]) -> tuple[T, Duration]:
    start_time, start_cpu = time.perf_counter(), get_cpu_seconds()
    result = function()
    return result, Duration(time.perf_counter() - start_time, get_cpu_seconds() - start_cpu)


def print_rate(title: str, outcomes: Iterable[bool]) -> None:
    hits = list(outcomes)
    print(f"{title}: {sum(hits):,} of {len(hits):,} ({sum(hits) / len(hits):.1%})")


def get_first_part(results: list[dict]) -> set[str]:
    return {results[0]["id"], *results[0]["copies"]}


def score_library(library: Path, workspace: Path, query_count: int) -> None:
    views = run(library, preset="parts", geometry=False, workspace=workspace)[0]
    unreadable = {failure["id"] for failure in views.failed}
    splits = {
        name: [pair for pair in pairs if unreadable.isdisjoint(pair)]
        for name, pairs in list_pairs(library).items()
    }
    print(f"{views.shapes:,} files. Unreadable: {sorted(unreadable)}")

    (Workspace.open(workspace).geometry_directory / CACHE_FILE).unlink(missing_ok=True)
    _, duration = time_call(partial(search, SCREW, k=1, size_weight=1, workspace=workspace))
    print(f"Measuring every file: {duration}")
    for title in ("with no stored relation", "again"):
        groups, duration = time_call(partial(search, duplicates=True, workspace=workspace))
        print(f"Duplicates, {title}: {duration}")
    run(library, preset="parts", workspace=workspace)

    parts = {s["id"]: (group.group, s["size"]) for group in groups for s in group.shapes}
    for name, pairs in splits.items():
        print(f"The {name} parts")
        score_pairs(library, workspace, pairs, parts)
    print_merged_names(library, parts)
    print(f"Nearest to {SCREW}")
    for result in search(SCREW, k=6, workspace=workspace)[0].results:
        print(f"  {Path(result['id']).name}: {result['relation']}")
    time_queries(library, workspace, splits["unseen"][:query_count])


def score_pairs(library: Path, workspace: Path, pairs: list[Pair], parts: PartsById) -> None:
    """A query is the id of a STEP file, which excludes that file from its results."""
    is_grouped = [parts.get(step, step) == parts.get(stl) for step, stl in pairs]
    print_rate("A pair is one part", is_grouped)
    for (step, stl), grouped in zip(pairs, is_grouped, strict=True):
        if not grouped:
            comparison = compare_meshes(library / step, library / stl)
            print(f"  {step}: {comparison.relation}, {comparison.max_deviation:.3g}")
    matches = search([step for step, _ in pairs], k=1, workspace=workspace)
    misses = [
        f"  {match.query}: {match.results[0]['id']}"
        for (_, stl), match in zip(pairs, matches, strict=True)
        if stl not in get_first_part(match.results)
    ]
    print_rate("A STEP file finds its STL first", np.arange(len(pairs)) >= len(misses))
    print(*misses, sep="\n")


def print_merged_names(library: Path, parts: PartsById) -> None:
    """List each part that has several names, with trimesh's own measures of its STL files."""
    ids_by_part = defaultdict(list)
    for id, part in parts.items():
        ids_by_part[part].append(Path(id))
    for ids in ids_by_part.values():
        if len({id.with_suffix("") for id in ids}) > 1:
            print("One part under several names")
            for id in ids:
                mesh = FORMATS[id.suffix.lower()] == "stl" and trimesh.load_mesh(library / id)
                measures = f": area {mesh.area:.6g}, volume {mesh.volume:.6g}" if mesh else ""
                print(f"  {id.name}{measures}")


def time_queries(library: Path, workspace: Path, pairs: list[Pair]) -> None:
    """Query with the STEP file's tessellation in a random pose, which the index has not seen."""
    rng, hits, durations = np.random.default_rng(0), [], []
    with tempfile.TemporaryDirectory() as directory:
        for step, stl in pairs:
            mesh, path = load_mesh(library / step), Path(directory, "query.stl")
            vertices = Rotation.random(rng=rng).apply(mesh.vertices) + rng.normal(0, 100, 3)
            trimesh.Trimesh(vertices, mesh.faces, process=False).export(path)
            (match,), duration = time_call(partial(search, path, workspace=workspace))
            is_verified = match.results[0]["relation"] == "identical"
            hits.append(is_verified and stl in get_first_part(match.results))
            durations.append(duration)
    print_rate("A rotated copy of an unseen part is verified and finds the STL first", hits)
    for name, percentile in {"median": 50, "95th percentile": 95, "maximum": 100}.items():
        print(f"Warm query, {name}: {Duration(*np.percentile(durations[1:], percentile, axis=0))}")


def time_grouping(shape_count: int) -> None:
    """Measure and group random L-shaped bars in one process. A tenth are rotated copies."""
    rng = np.random.default_rng(0)
    triangles = [(0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 4, 5)]
    outline = np.array([(0, 0), (3, 0), (3, 1), (1, 1), (1, 3), (0, 3)], float)
    template = trimesh.creation.extrude_triangulation(outline, np.array(triangles), 1)
    meshes = []
    for index in range(shape_count):
        if index % 10 == 9:
            vertices = Rotation.random(rng=rng).apply(meshes[-1].vertices)
        else:
            sides = np.exp(rng.uniform(np.log(20), np.log(400), 3))
            wall = rng.uniform(0.05, 0.4) * sides[:2].min()
            vertices = np.where(template.vertices == 3, sides, wall * template.vertices)
            vertices[:, 2] = sides[2] * template.vertices[:, 2]
        meshes.append(Mesh(vertices, np.asarray(template.faces)))

    def compare(first: int, second: int) -> Relation:
        match = match_surfaces(IndexedSurface(meshes[first]), IndexedSurface(meshes[second]))
        return match.relation if match else "different"

    start_time = time.process_time()
    table = stack_measures([measure_surface(IndexedSurface(mesh)) for mesh in meshes])
    measured_time = time.process_time()
    copy_count = shape_count - len(np.unique(group_shapes(table, compare).parts))
    durations = measured_time - start_time, time.process_time() - measured_time
    measuring, grouping = (1000 * duration / shape_count for duration in durations)
    print(
        f"{shape_count:,} shapes: {copy_count:,} of {shape_count // 10:,} copies found; "
        f"per shape, {measuring:.2f} ms to measure and {grouping:.2f} ms to group"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    library = commands.add_parser("library")
    library.add_argument("directory", type=Path)
    library.add_argument("--workspace", type=Path, required=True)
    library.add_argument("--queries", type=int, default=100)
    commands.add_parser("scaling").add_argument("counts", type=int, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "library":
        score_library(arguments.directory, arguments.workspace, arguments.queries)
    else:
        for shape_count in arguments.counts:
            time_grouping(shape_count)


if __name__ == "__main__":
    main()
