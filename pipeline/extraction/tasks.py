"""The worker's side of `extract`: from rows of views to rows of features."""

import math
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import numpy as np

from ...data.datasets import demo_meshes
from ...data.store.rows import RowEntry, read_entries
from ...data.store.shards import Row, write_shard
from ...features import Engine, EngineSpec, measure_fidelity, open_engine, prepare_engine
from ...render import RenderOptions, load_rig, render_views
from ..execution.worker import TaskContext
from ..rendering.tasks import RenderedShard

type Entries = Mapping[str, RowEntry]

SHARDS_IN_FLIGHT = 6  # per GPU: while one is computed, the others are read or written
FIDELITY_VIEW_COUNT = 8


def compute_features(engine: Engine, views: np.ndarray) -> np.ndarray:
    """Map `views`, (shapes, V, ...), to features (shapes, V, D) of the stored dtype.

    The features of a view's maps follow its own, along D.
    """
    features = engine(views.reshape(-1, *engine.spec.view_shape)).reshape(*views.shape[:2], -1)
    return features if engine.spec.precision == "fp32" else features.astype(np.float16)


def compile_backbone(spec: EngineSpec) -> None:
    """Convert and calibrate the backbone, unless the cache has it."""
    prepare_engine(spec, partial(_render_calibration_views, spec))


def prepare_backbone(context: TaskContext, spec: EngineSpec) -> None:
    """Load the engine on a GPU. On a CPU, compile it in a process that then frees its memory."""
    if spec.device != "cpu":
        with context.acquire_process("extract") as process:
            process.call(_load_engine, spec)
        return
    with context.acquire_process("compile", context.session.info.core_count) as process:
        process.call(compile_backbone, spec)
    context.session.pool.terminate_idle_processes("compile")


def extract_shards(
    context: TaskContext,
    spec: EngineSpec,
    directory: Path,
    shards: Sequence[Entries],
    cached_keys: Collection[str],
    *dependencies: RenderedShard | None,
) -> dict[str, RowEntry]:
    """Write a shard of features for each of `shards` and of the newly rendered `dependencies`."""
    inputs = [
        {k: e for k, e in entries.items() if k not in cached_keys and "error" not in e.metadata}
        for entries in [*shards, *(shard.entries for shard in dependencies if shard)]
    ]
    with context.acquire_process("extract") as process:
        paths = process.call(_extract_shards, spec, list(filter(None, inputs)), directory)
    return {key: entry for path in paths for key, entry in read_entries(path).items()}


def check_fidelity(
    context: TaskContext, spec: EngineSpec, entries: Sequence[RowEntry], *_: None
) -> float:
    with context.acquire_process("extract") as process:
        return process.call(_measure_fidelity, spec, entries)


def run_pipelined(engine: Engine, shards: Sequence[Entries], directory: Path) -> list[Path]:
    """Read, compute and write several shards at once, so that the engine never waits for I/O."""

    def extract_shard(entries: Entries) -> Path:
        first_row = next(iter(entries.values())).read_array()
        image_count = first_row.size // math.prod(engine.spec.view_shape)
        views = engine.allocate_views(len(entries) * image_count)
        views = views.reshape(len(entries), *first_row.shape)
        for index, entry in enumerate(entries.values()):
            views[index] = entry.read_array()
        pairs = zip(entries, compute_features(engine, views), strict=True)
        return write_shard(directory, [Row.from_array(key, features) for key, features in pairs])

    with ThreadPoolExecutor(SHARDS_IN_FLIGHT) as pool:
        return list(pool.map(extract_shard, shards))


@lru_cache(maxsize=1)
def _get_engine(spec: EngineSpec) -> Engine:
    compile_backbone(spec)  # a worker may have its own cache
    return open_engine(spec)


def _load_engine(spec: EngineSpec) -> None:
    _get_engine(spec)


def _extract_shards(spec: EngineSpec, shards: Sequence[Entries], directory: Path) -> list[Path]:
    return run_pipelined(_get_engine(spec), shards, directory) if shards else []


def _measure_fidelity(spec: EngineSpec, entries: Sequence[RowEntry]) -> float:
    shapes = [entry.read_array().reshape(-1, *spec.view_shape) for entry in entries]
    views = [shapes[i % len(shapes)][5 * i % len(shapes[0])] for i in range(FIDELITY_VIEW_COUNT)]
    return measure_fidelity(_get_engine(spec), np.stack(views))


def _render_calibration_views(spec: EngineSpec) -> np.ndarray:
    """Use procedural shapes, so that no shape's features depend on the rest of its dataset."""
    ring = load_rig("ring12")
    views = []
    for index, (_, mesh) in enumerate(islice(demo_meshes(seed=1), 48)):
        cameras = tuple(map(tuple, ring[[index % 12, (5 * index + 2) % 12]]))
        framing = "sphere" if index % 3 == 0 else "tight"
        views.append(render_views(mesh, RenderOptions(cameras, spec.size, framing)))
    grey = np.concatenate(views)
    return np.repeat(grey[..., None], 3, axis=-1) if spec.colour else grey
