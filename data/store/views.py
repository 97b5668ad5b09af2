"""Reading the views of a `render` artifact."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ..errors import MvpipeError
from .artifact import Artifact, DamagedError
from .rows import RowIndex
from .workspace import Workspace


class Views(Mapping[str, np.ndarray]):
    """Maps a shape id to uint8 views: (V, H, W) for grey, and (V, H, W, 3) for colour."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.table = table = artifact.table
        workspace = Workspace.from_artifact(artifact)
        index = RowIndex(workspace.get_rows_directory("views", artifact.metadata.recipe))
        self.entries = {
            id: entry
            for id, key, checksum in zip(table.ids, table.keys, table.checksums, strict=True)
            if (entry := index.entries.get(key)) and entry.metadata.get("checksum") == checksum
        }
        if missing_count := len(table) - len(self.entries):
            cause = f"a shard is missing from {index.directory}"
            if index.damaged_shards:
                cause = f"{index.damaged_shards[0]} is damaged"
            raise DamagedError(
                f"Views {artifact.id} lack {missing_count} of their {len(table)} shapes: {cause}. "
                f"Rebuild them with `{artifact.metadata.steps[0].command}`."
            )

    def __getitem__(self, id: str) -> np.ndarray:
        recipe = self.artifact.metadata.recipe
        return recipe.select_shaded_views(self.entries[id].read_array()).copy()

    def read_maps(self, id: str) -> np.ndarray:
        """Return the (V, 3, H, W) depth, occlusion and X-ray maps of a shape."""
        if not self.artifact.metadata.recipe.maps:
            raise MvpipeError(f"Views {self.artifact.id} have no maps. Render with --maps.")
        return self.entries[id].read_array()[:, 1:].copy()

    def __contains__(self, id: object) -> bool:
        return id in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


class ViewArray:
    """A lazy array of views: indexing it with row numbers reads those rows.

    With `single_view`, each view is a row of its own: row r is view r % V of shape r // V.
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, views: Views, *, single_view: bool = False) -> None:
        self._entries = list(views.entries.values())
        view_count, *image_shape = self._entries[0].read_array().shape
        self.rows_per_shape = view_count if single_view else 1
        row_count = len(views) * self.rows_per_shape
        self.shape = (row_count, view_count // self.rows_per_shape, *image_shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        shapes, offsets = np.divmod(rows, self.rows_per_shape)
        arrays = {shape: self._entries[shape].read_array() for shape in set(shapes)}
        pairs = zip(shapes, offsets, strict=True)
        return np.stack([arrays[shape].reshape(-1, *self.shape[1:])[i] for shape, i in pairs])


def open_views(path: str | os.PathLike[str]) -> Views:
    """Open the views at the `path` that `render` returned."""
    return Views(Artifact.open(Path(path).resolve(), "views"))
