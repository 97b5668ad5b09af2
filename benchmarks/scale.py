"""The growth of time per shape and of peak memory, from 5,000 shapes to ShapeNet's 50,000."""

import time
from collections.abc import Iterator

from context import BenchmarkContext
from harness import Row, Timing, run_command

SHAPE_COUNTS = (5_000, 50_000)
RENDER_OPTIONS = ("--rig=ring3", "--size=32")
BACKBONE_OPTION, HEAD_OPTION = "--backbone=resnet18", "--head=maxpool"


def time_scaling(context: BenchmarkContext) -> Iterator[Row]:
    context.warm_caches("run", *RENDER_OPTIONS, BACKBONE_OPTION)
    small_timings, large_timings = (_time_stages(context, count) for count in SHAPE_COUNTS)
    small_count, large_count = (
        t["render"].results[0]["shapes"] for t in (small_timings, large_timings)
    )
    for name, target in [("render", "+20%"), ("extract", "+20%"), ("train", "")]:
        small, large = small_timings[name], large_timings[name]
        time_growth = large.seconds / small.seconds * small_count / large_count - 1
        memory_growth = large.peak_bytes / small.peak_bytes - 1
        yield Row(
            f"`{name}`, {large_count:,} parts",
            str(large),
            f"{small_count:,}: {small}",
            f"time per shape {time_growth:+.0%}, memory {memory_growth:+.0%}",
            target,
        )
    yield Row(f"`run`, {large_count:,} parts, cached", str(large_timings["run"]), target="5 s")


def _time_stages(context: BenchmarkContext, shape_count: int) -> dict[str, Timing]:
    dataset, workspace = context.generate_parts(shape_count), context.create_directory("scale")
    time.sleep(2)  # the hash of a file that is newer than 2 s is not cached
    commands = {
        "render": [dataset, *RENDER_OPTIONS],
        "extract": [BACKBONE_OPTION],
        "train": [HEAD_OPTION],
        "run": [dataset, *RENDER_OPTIONS, BACKBONE_OPTION, HEAD_OPTION],
    }
    timings = {
        name: run_command(name, *arguments, workspace=workspace)
        for name, arguments in commands.items()
    }
    assert all(result["cached"] for result in timings["run"].results)
    return timings
