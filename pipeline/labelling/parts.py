"""Partitioning the shapes of an artifact into parts: sets of files that are copies."""

import numpy as np

from ...data.datasets.grouping import (
    find_copies,
    merge_partitions,
    partition_by_edges,
    partition_by_key,
    partition_by_part_name,
)
from ...data.store.artifact import Artifact
from ...data.store.rows import RowIndex
from ...data.store.workspace import Workspace
from ..inference.geometry_cache import GeometryCache


def find_parts(artifact: Artifact) -> np.ndarray:
    """Return, for each row, the lowest row that holds the same part. No mesh is read.

    Copies are those that share a split, those with identical views, and those that `search` or
    `run --geometry` has verified.
    """
    table, workspace = artifact.table, Workspace.from_artifact(artifact)
    entries = RowIndex(workspace.get_rows_directory("views", artifact.metadata.recipe)).entries
    records = [entries[key].metadata if key in entries else {} for key in table.keys]
    hashes = [record.get("geometry", "") for record in records]
    return merge_partitions(
        [
            find_copies(hashes, [record.get("signature", []) for record in records]),
            partition_by_key(table.checksums),
            *partition_by_part_name(table.ids, table.labels),
            _partition_by_relation(artifact),
        ]
    )


def _partition_by_relation(artifact: Artifact) -> np.ndarray:
    cache, keys = GeometryCache(artifact), artifact.table.keys
    cache.synchronise()
    row_by_key = {key: row for row, key in enumerate(keys)}
    pairs = [pair for pair in cache.list_identical_pairs() if {*pair} <= row_by_key.keys()]
    edges = [[row_by_key[key] for key in pair] for pair in pairs]
    return partition_by_edges(len(keys), *np.array(edges, int).reshape(-1, 2).T)
