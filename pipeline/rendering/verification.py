"""Rendering a sample of stored views again."""

from pathlib import Path

from ...data.datasets import LabelFile, open_dataset
from ...data.errors import MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.fingerprints import compute_fingerprint
from ..context import Context
from ..progress import logger
from ..sampling import RECOMPUTED_SHAPE_COUNT, sample_evenly
from .tasks import RenderRequest, render_shard


def recompute_views(context: Context, artifact: Artifact, directory: Path) -> dict[str, bool]:
    """Return whether each sampled shape's views are equal to the stored ones."""
    table, metadata = artifact.table, artifact.metadata
    try:
        dataset = open_dataset(metadata.source, labels=LabelFile(**metadata.labels))
    except MvpipeError as error:
        raise MvpipeError(f"Recomputing {artifact.id} needs its dataset. {error}") from None
    context.executor.cluster.require_path(dataset.root)
    shapes = {shape.id: shape for shape in dataset.shapes if not shape.error}
    present_rows = [row for row, id in enumerate(table.ids) if id in shapes]
    requests = {}
    for row in sample_evenly(present_rows, RECOMPUTED_SHAPE_COUNT):
        shape = shapes[table.ids[row]]
        request = RenderRequest.create(shape, compute_fingerprint(shape), metadata)
        if request.key == table.keys[row]:
            requests[row] = request
        else:
            logger.warning(f"{shape.id} has changed since it was rendered, and is skipped.")
    if not requests:
        raise MvpipeError(f"{metadata.source} no longer holds the shapes of {artifact.id}.")
    arguments = list(requests.values()), metadata.recipe, directory, 600
    entries = context.executor.call("render", render_shard, *arguments).entries
    checksums = {key: entry.metadata.get("checksum") for key, entry in entries.items()}
    return {
        table.ids[row]: checksums.get(table.keys[row]) == table.checksums[row] for row in requests
    }
