"""Extracting a sample of stored features again."""

from pathlib import Path

import numpy as np

from ...data.store.artifact import Artifact
from ...data.store.features import open_features
from ...features import create_engine_spec
from ...features.spec import select_int8_engine
from ..artifacts.backbones import load_initial_backbone
from ..artifacts.selection import open_source_views
from ..context import Context
from ..sampling import RECOMPUTED_SHAPE_COUNT, sample_evenly
from .tasks import extract_shards


def recompute_features(context: Context, artifact: Artifact, directory: Path) -> dict[str, bool]:
    """Return whether each sampled shape's features are equal to the stored ones."""
    metadata, views, stored = (
        artifact.metadata,
        open_source_views(artifact),
        open_features(artifact),
    )
    spec = create_engine_spec(
        load_initial_backbone(artifact),
        size=metadata.recipe.size,
        colour=metadata.recipe.colour,
        device=metadata.engine_device,
        precision=metadata.precision or "auto",
        int8_engine=select_int8_engine(context.executor.hardware, metadata.engine),
    )
    sample = sample_evenly(range(len(stored)), RECOMPUTED_SHAPE_COUNT)
    rows = {artifact.table.ids[row]: row for row in sample}
    arguments = spec, directory, [{id: views.entries[id] for id in rows}], ()
    entries = context.executor.call("extraction", extract_shards, *arguments, uses_device=True)
    return {id: np.array_equal(entries[id].read_array(), stored[row]) for id, row in rows.items()}
