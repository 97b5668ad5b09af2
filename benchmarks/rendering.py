"""`render`, beside trimesh and pyrender."""

from collections.abc import Iterator
from pathlib import Path

from baselines import STOCK_RENDERER, time_stock_dataset_render, time_stock_render
from context import BenchmarkContext
from harness import Row, format_speedup, run_command, time_call
from inputs import generate_scan, list_meshes, sample_by_size, write_ply

from mvpipe import pipeline


def time_dataset(context: BenchmarkContext) -> Iterator[Row]:
    context.warm_caches("render")
    dataset, workspace = context.dataset_directory, context.create_directory("render")
    timing, count = run_command("render", dataset, workspace=workspace), len(context.mesh_paths)
    baseline_seconds = count * time_stock_dataset_render(context)
    yield _build_row(f"{count:,} shapes", str(timing), timing.seconds, baseline_seconds, "50×")
    cached = run_command("render", dataset, workspace=workspace)
    yield Row("The same, cached", f"{cached.seconds:.2f} s", target="1 s")


def time_small_parts(context: BenchmarkContext) -> Iterator[Row]:
    yield _compare_with_stock(context, context.generate_parts(2000), "small parts", "40×")


def time_cad_files(context: BenchmarkContext) -> Iterator[Row]:
    if context.parts is None:
        print("Skipped the job cad: it requires --parts.")
        return
    paths = sorted(context.parts.rglob("*"))
    for name, suffixes, count in [("STEP", (".step", ".stp"), 40), ("STL", (".stl",), 500)]:
        if matches := [path for path in paths if path.suffix.lower() in suffixes]:
            sample = sample_by_size(matches, context.scale_count(count))
            dataset = context.copy_meshes(sample, context.parts)
            yield _compare_with_stock(context, dataset, f"{name} parts")


def time_scans(context: BenchmarkContext) -> Iterator[Row]:
    dataset, face_count = context.create_directory("scans"), context.scale_count(1_000_000)
    for seed in range(2):
        write_ply(generate_scan(face_count, seed), dataset / f"{seed}.ply")
    yield _compare_with_stock(context, dataset, f"scans of {face_count:,} faces")

    dataset = context.create_directory("scans")
    write_ply(generate_scan(5 * face_count), dataset / "scan.ply")
    timing = run_command("render", dataset, workspace=context.create_directory("render"))
    yield Row(f"`render`, a scan of {5 * face_count:,} faces", str(timing), target="15 s, 2 GB")


def time_variants(context: BenchmarkContext) -> Iterator[Row]:
    """The baseline is that of the whole dataset, scaled by the numbers of shapes and views."""
    context.warm_caches("render")
    dataset = context.copy_sample(300)
    count = len(list_meshes(dataset))
    for option, view_count, target in [
        ("--rig=ring12", 12, ""),
        ("--rig=dodecahedron", 20, ""),
        ("--renderer=gl", 12, "3×"),
    ]:
        workspace = context.create_directory("render")
        timing = run_command("render", dataset, option, workspace=workspace)
        baseline_seconds = count * time_stock_dataset_render(context) * view_count / 12
        name = f"{count} shapes, `{option}`"
        yield _build_row(name, str(timing), timing.seconds, baseline_seconds, target)


def _compare_with_stock(
    context: BenchmarkContext, dataset: Path, name: str, target: str = ""
) -> Row:
    """Render `dataset` through the CLI, through Python and with the baseline."""
    paths = list_meshes(dataset)
    context.warm_caches("render", mesh_path=sample_by_size(paths, 1)[0])
    timing = run_command("render", dataset, workspace=context.create_directory("render"))
    seconds = time_call(pipeline.render, dataset, workspace=context.create_directory("render"))
    measurement = f"{timing}; Python {seconds:.1f} s"
    if failures := timing.results[0]["failed"]:
        measurement += f"; {len(failures)} failed"
    baseline_seconds = len(paths) * time_stock_render(context, paths)
    name = f"{len(paths):,} {name}"
    return _build_row(name, measurement, timing.seconds, baseline_seconds, target)


def _build_row(
    name: str, measurement: str, seconds: float, baseline_seconds: float, target: str
) -> Row:
    baseline = f"{STOCK_RENDERER}: {baseline_seconds:,.0f} s"
    speedup = format_speedup(baseline_seconds, seconds)
    return Row(f"`render`, {name}", measurement, baseline, speedup, target)
