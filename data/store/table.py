"""The shapes of an artifact, as one list per column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..files import hash_json, write_json

TABLE_FILE = "shapes.json"


@dataclass(frozen=True)
class ShapeTable:
    ids: list[str]
    labels: list[str]  # an empty string if unlabelled
    subclasses: list[str]
    splits: list[str]  # "train", "val", "test" or an empty string
    validation: list[bool]  # the dataset's val split, or else a subset of train
    order: list[int]  # the shape's row in the benchmark's label file
    keys: list[str]  # of the shape's rows of views and of features
    checksums: list[str]  # of the views' pixels
    dimensions: list[list[float]]  # in the file's units; empty for pre-rendered views
    radii: list[float]  # a size that does not depend on pose
    repairs: list[list[str]]
    folds: list[int] = field(default_factory=list)  # empty unless cross-validation replaces test

    def __len__(self) -> int:
        return len(self.ids)

    def get_rows(self, split: str) -> np.ndarray:
        """Return the labelled rows of "train" (validation included), "validation" or "test"."""
        splits, validation = np.array(self.splits), np.array(self.validation)
        masks = {
            "train": (splits == "train") | validation,
            "validation": validation,
            "test": splits == "test",
        }
        return np.flatnonzero(masks[split] & (np.array(self.labels) != ""))

    def get_label_names(self, label: str) -> list[str]:
        """`label` is "class" or "subclass"."""
        return self.subclasses if label == "subclass" else self.labels

    def compute_digest(self, checksums: Sequence[str]) -> str:
        """Return the content hash of an artifact whose rows have these `checksums`."""
        columns = [self.ids, self.labels, self.subclasses, self.splits, self.validation]
        return hash_json([*columns, checksums] + [self.folds] * bool(self.folds))

    def save(self, directory: Path) -> None:
        write_json(directory / TABLE_FILE, vars(self))


def encode_labels(names: Sequence[str], classes: Sequence[str] = ()) -> np.ndarray:
    """Return each name's index in `classes`. Other names get the following indices; "" is -1."""
    other_names = sorted(set(names) - {*classes, ""})
    indices = {"": -1} | {name: index for index, name in enumerate([*classes, *other_names])}
    return np.array([indices[name] for name in names], np.int64)
