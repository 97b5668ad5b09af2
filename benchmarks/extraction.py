"""`extract`, beside eager ResNet-50 and stock OpenVINO."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from baselines import time_eager_resnet50, time_stock_openvino
from context import BenchmarkContext
from harness import Row, Timing, format_speedup, run_command

SAMPLE_SHAPE_COUNT = 128
SMALL_SHAPE_COUNT = 8


class Extraction(NamedTuple):
    dataset: Path
    workspace: Path
    timing: Timing


@cache
def extract_sample(context: BenchmarkContext) -> Extraction:
    """Render and extract a sample with the default options."""
    context.warm_caches("run")
    return _extract_dataset(context, context.copy_sample(SAMPLE_SHAPE_COUNT, minimum=12))


def time_resnet50(context: BenchmarkContext) -> Iterator[Row]:
    timing = extract_sample(context).timing
    count, precision = (timing.results[0][key] for key in ("computed", "precision"))
    eager_seconds = count * time_eager_resnet50(context)
    name, speedup = (
        f"`extract`, resnet50, {precision}",
        format_speedup(eager_seconds, timing.seconds),
    )
    yield Row(f"{name}, {count} shapes", str(timing), f"eager: {eager_seconds:,.0f} s", speedup)

    small = _extract_dataset(context, context.copy_sample(SMALL_SHAPE_COUNT))
    startup_seconds, shape_seconds = separate_startup(small.timing, timing)
    stock_seconds = time_stock_openvino(context)
    yield Row(
        f"The same without its start-up of {startup_seconds:.1f} s",
        f"{1 / shape_seconds:.2f} shapes/s",
        f"stock OpenVINO int8: {1 / stock_seconds:.2f} shapes/s",
        format_speedup(stock_seconds, shape_seconds),
        "1.3×",
    )
    reference = run_command("extract", "--precision=fp32", workspace=small.workspace)
    yield Row("Its cosine to fp32", format_cosines(small.timing, reference), target="0.99")


def time_backbones(context: BenchmarkContext) -> Iterator[Row]:
    """The times include the start-up, which a sample of this size does not amortise."""
    workspace = context.create_directory("backbones")
    run_command("render", context.copy_sample(64), workspace=workspace)
    for backbone, precision, target in [
        ("resnet50", "fp32", "2.2×"),
        ("resnet18", "auto", ""),
        ("dinov2", "auto", ""),
    ]:
        options = "--backbone", backbone, "--precision", precision
        context.warm_caches("run", *options)
        timing = run_command("extract", *options, workspace=workspace)
        (result,) = timing.results
        eager_seconds = result["computed"] * time_eager_resnet50(context)
        name = f"`extract`, {backbone}, {result['precision']}, {result['computed']} shapes"
        speedup = format_speedup(eager_seconds, timing.seconds)
        yield Row(name, str(timing), f"eager ResNet-50: {eager_seconds:.0f} s", speedup, target)


def separate_startup(small: Timing, large: Timing) -> tuple[float, float]:
    """Fit a line through two extractions. Return its intercept and its seconds per shape."""
    small_count, large_count = small.results[0]["computed"], large.results[0]["computed"]
    shape_seconds = (large.seconds - small.seconds) / (large_count - small_count)
    return small.seconds - small_count * shape_seconds, shape_seconds


def format_cosines(actual: Timing, expected: Timing) -> str:
    """Compare the features of two extractions of the same views, view by view."""
    cosines = np.vecdot(_load_unit_features(actual), _load_unit_features(expected))
    return f"mean {cosines.mean():.5f}, minimum {cosines.min():.5f} of {cosines.size} views"


def _load_unit_features(extraction: Timing) -> np.ndarray:
    with h5py.File(Path(extraction.results[0]["path"], "features.h5")) as file:
        features = np.array(file["features"]).astype(np.float64)
    return features / np.linalg.norm(features, axis=-1, keepdims=True)


def _extract_dataset(context: BenchmarkContext, dataset: Path) -> Extraction:
    workspace = context.create_directory("extract")
    run_command("render", dataset, workspace=workspace)
    return Extraction(dataset, workspace, run_command("extract", workspace=workspace))
