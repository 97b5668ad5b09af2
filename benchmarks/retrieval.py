"""Nearest-neighbour queries and mAP, on random descriptors."""

import statistics
import tracemalloc
from collections.abc import Iterator

import numpy as np
from context import BenchmarkContext
from harness import Row, format_speedup, time_call

from mvpipe.models.retrieval import compute_modelnet_scores
from mvpipe.pipeline.inference.nearest import NearestNeighbours

RESULT_COUNT = 10
SHREC17_SHAPE_COUNT, SHREC17_CLASS_COUNT = 51_162, 55


def time_retrieval(context: BenchmarkContext) -> Iterator[Row]:
    rng, count = np.random.default_rng(0), context.scale_count(100_000)
    for width in (256, 2048):
        descriptors = _generate_descriptors(rng, count, width)
        index, queries = NearestNeighbours(descriptors), descriptors[:12]
        seconds = statistics.median(time_call(index.find_nearest, q, RESULT_COUNT) for q in queries)
        baseline_seconds = statistics.median(time_call(_sort_rows, descriptors, q) for q in queries)
        yield Row(
            f"A query, {count:,} × {width:,}",
            f"{1e3 * seconds:.0f} ms",
            f"NumPy product and sort: {1e3 * baseline_seconds:.0f} ms",
            format_speedup(baseline_seconds, seconds),
            "50 ms",
        )

    count = context.scale_count(SHREC17_SHAPE_COUNT)
    descriptors, rows = _generate_descriptors(rng, count, 256), np.arange(count)
    labels = rng.integers(SHREC17_CLASS_COUNT, size=count)
    tracemalloc.start()
    seconds = time_call(compute_modelnet_scores, descriptors, labels, rows, rows)
    peak_bytes = tracemalloc.get_traced_memory()[1] + descriptors.nbytes
    tracemalloc.stop()
    measurement = f"{seconds:.0f} s, {peak_bytes / 1e9:.2f} GB"
    yield Row(f"mAP, {count:,} × {count:,}", measurement, target="2 GB")


def _generate_descriptors(rng: np.random.Generator, count: int, width: int) -> np.ndarray:
    descriptors = rng.standard_normal((count, width), np.float32)
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    return descriptors


def _sort_rows(descriptors: np.ndarray, query: np.ndarray) -> np.ndarray:
    return np.argsort(-(descriptors @ query))[:RESULT_COUNT]
