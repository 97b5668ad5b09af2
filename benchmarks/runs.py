"""`run`, from meshes to a model."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from baselines import STOCK_RENDERER, time_eager_resnet50, time_stock_dataset_render
from context import BenchmarkContext
from harness import Row, Timing, format_speedup, run_command


@cache
def run_preset(context: BenchmarkContext, preset: str) -> tuple[Path, Timing]:
    """Run `preset` on the whole dataset. Return its workspace and timing."""
    # Warming a preset that trains its backbone must not train, since the mesh has no label.
    context.warm_caches("run", "--preset", preset, "--no-end-to-end", "--no-finetune", "--freeze=0")
    dataset, workspace = context.dataset_directory, context.create_directory("preset")
    return workspace, run_command("run", dataset, "--preset", preset, workspace=workspace)


def time_fast_preset(context: BenchmarkContext) -> Iterator[Row]:
    """The baseline renders and extracts 12 views at 224 px, and trains nothing."""
    (workspace, timing), count = run_preset(context, "fast"), len(context.mesh_paths)
    baseline_seconds = count * (time_stock_dataset_render(context) + time_eager_resnet50(context))
    baseline = f"{STOCK_RENDERER} + eager: {baseline_seconds:,.0f} s"
    speedup = format_speedup(baseline_seconds, timing.seconds)
    yield Row(f"`run --preset fast`, {count:,} shapes", str(timing), baseline, speedup, "100×")
    yield Row("Its stages", timing.format_stages())
    yield Row("Its test accuracy", f"{timing.results[-1]['metrics']['accuracy']:.1%}", target="92%")
    cached = run_command("run", context.dataset_directory, "--preset=fast", workspace=workspace)
    yield Row("The same, cached", f"{cached.seconds:.2f} s")


def time_cold_demo(context: BenchmarkContext) -> Iterator[Row]:
    """Only the Hugging Face hub's cache is kept, so that no download is timed."""
    run_command("download", "resnet50")
    caches = {n: str(context.create_directory(n)) for n in ("MVPIPE_CACHE", "NUMBA_CACHE_DIR")}
    workspace = context.create_directory("demo")
    timing = run_command("run", "demo", workspace=workspace, environment=caches)
    yield Row("`run demo`, empty caches", str(timing), target="30 s")
    yield Row("Its stages", timing.format_stages())
