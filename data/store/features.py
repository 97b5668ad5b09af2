"""`features.h5`: the features of every shape, in one file that plain h5py reads."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from .artifact import Artifact
from .rows import RowEntry
from .shards import open_hdf5
from .table import ShapeTable

FEATURES_FILE = "features.h5"


def write_features(
    path: Path, table: ShapeTable, entries: Sequence[RowEntry], cameras: Sequence[Sequence[float]]
) -> None:
    from h5py import string_dtype

    first_row = entries[0].read_array()
    # Through a Python file object, a full disk raises an ordinary OSError.
    with path.open("w+b") as stream, open_hdf5(stream, "w") as file:
        for name in ("ids", "labels", "subclasses", "splits"):
            texts = [text.encode(errors="backslashreplace") for text in getattr(table, name)]
            file.create_dataset(name, data=texts, dtype=string_dtype())
        file["validation"] = np.array(table.validation)
        file["cameras"] = np.array(cameras)
        dataset = file.create_dataset("features", (len(entries), *first_row.shape), first_row.dtype)
        for rows in batched(range(len(entries)), 64):
            dataset[rows[0] : rows[-1] + 1] = np.stack([entries[row].read_array() for row in rows])


def open_features(artifact: Artifact) -> np.ndarray:
    """Verify the (shapes, V, D) array and memory-map it, so that it need not fit in memory."""
    return map_features(artifact.get_file(FEATURES_FILE))


def open_shaded_features(artifact: Artifact) -> np.ndarray:
    """Like `open_features`, without those of any maps, which no picture or text resembles."""
    return artifact.metadata.recipe.select_shaded_features(open_features(artifact))


def map_features(path: Path) -> np.ndarray:
    with open_hdf5(path) as file:
        dataset = file["features"]
        return np.memmap(path, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape)
