"""The parts of a dataset, with their embeddings and their labels."""

import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from ...data.datasets import LabelFile
from ...data.datasets.labels import read_labels
from ...data.store.artifact import Artifact
from ...data.store.outputs import load_outputs
from ...data.store.table import encode_labels
from ..config import PathLike
from ..progress import logger
from .embedding import embed_descriptors
from .parts import find_parts


@dataclass(frozen=True)
class Pool:
    ids: list[str]
    names: list[str]  # each shape's label; empty if it has none
    parts: np.ndarray  # (shapes,) indices into `embeddings`
    embeddings: np.ndarray  # (parts, m)

    @classmethod
    def from_descriptors(
        cls, ids: list[str], names: list[str], roots: np.ndarray, descriptors: np.ndarray
    ) -> Self:
        """`roots` has, for each shape, the row of the first shape that holds the same part."""
        first_rows, parts = np.unique(roots, return_inverse=True)
        return cls(ids, names, parts, embed_descriptors(descriptors[first_rows]))

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.names) - {""})

    def compute_targets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the labelled parts, and the (n, classes) distribution of their files' labels."""
        labels = encode_labels(self.names)
        rows = np.flatnonzero(labels >= 0)
        parts, indices = np.unique(self.parts[rows], return_inverse=True)
        counts = np.zeros((len(parts), len(self.classes)), np.float32)
        np.add.at(counts, (indices, labels[rows]), 1)
        return parts, counts / counts.sum(1, keepdims=True)


def load_pool(features: Artifact, labels: PathLike | None) -> Pool:
    """The label file `labels` replaces all stored labels, as it does for `render`."""
    pool = _load_stored_pool(features.path, features.manifest.digest)
    if labels is None:
        return pool
    earlier = LabelFile(**features.metadata.labels)
    failed_ids = [failure.id for failure in features.manifest.failures]
    names, notes = read_labels(pool.ids + failed_ids, os.fspath(labels), earlier)
    for note in notes:
        logger.info(note)
    return replace(pool, names=names[: len(pool.ids)])


@lru_cache(maxsize=1)
def _load_stored_pool(path: Path, _digest: str) -> Pool:
    """Cached, since nothing in it depends on a label file."""
    features = Artifact.open(path, "features")
    table, descriptors = features.table, load_outputs(features)["descriptors"]
    return Pool.from_descriptors(table.ids, table.labels, find_parts(features), descriptors)
