"""Stored views and features as `torch.utils.data.Dataset`s, for a custom training loop."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ...data.errors import make_choice_error
from ...data.store.features import FEATURES_FILE, map_features
from ...data.store.manifest import Kind
from ...data.store.table import encode_labels
from ...data.store.views import Views
from ...data.store.workspace import Workspace
from ..config import PathLike

SPLITS = ("train", "validation", "test", "all")


class _ShapeDataset(Dataset[tuple[Tensor, int]]):
    """Each item is a shape's array and its index into `classes`, or -1 if it has no label."""

    kind: Kind

    def __init__(
        self, id: str | None = None, *, split: str = "all", workspace: PathLike | None = None
    ) -> None:
        """`id` defaults to the latest artifact. The split "train" excludes validation shapes."""
        if split not in SPLITS:
            raise make_choice_error("split", split, SPLITS)
        self.artifact = Workspace.open(workspace).find_artifact(id, self.kind)
        self.artifact.verify_files()
        table = self.artifact.table
        self.rows = np.arange(len(table)) if split == "all" else table.get_rows(split)
        if split == "train":
            self.rows = np.setdiff1d(self.rows, table.get_rows("validation"))
        self.ids = [table.ids[row] for row in self.rows]
        self.classes = sorted(set(table.labels) - {""})
        self.labels = encode_labels(table.labels, self.classes)[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        """Each worker of a DataLoader opens the files again."""
        return {key: value for key, value in vars(self).items() if key != "_arrays"}


class ViewDataset(_ShapeDataset):
    """uint8 views: (V, H, W) for grey, and (V, H, W, 3) for colour."""

    kind = "views"

    @cached_property
    def _arrays(self) -> Views:
        return Views(self.artifact)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return torch.from_numpy(self._arrays[self.ids[index]]), int(self.labels[index])


class FeatureDataset(_ShapeDataset):
    """float32 features: (V, D)."""

    kind = "features"

    @cached_property
    def _arrays(self) -> np.ndarray:
        return map_features(self.artifact.path / FEATURES_FILE)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        features = np.array(self._arrays[self.rows[index]], np.float32)
        return torch.from_numpy(features), int(self.labels[index])
