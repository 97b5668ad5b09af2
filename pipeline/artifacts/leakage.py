"""The record of the shapes that trained a backbone, so that no score is measured on them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from ...data.datasets.grouping import find_copies
from ...data.errors import MvpipeError
from ...data.files import read_json, write_json
from ...data.store.artifact import MANIFEST_FILE, Artifact
from ...data.store.manifest import Record, TrainingOptions
from ...data.store.views import Views
from ...data.store.workspace import Workspace
from ..progress import logger
from .selection import open_source_views

TRAINING_RECORD_FILE = "training-shapes.json"
TRAINED_ROWS_FILE = "trained-rows.json"  # in an exported model, which has no views to compare


class TrainingRecord(Record):
    trained: dict[str, list[float]]  # the signature of each shape, by its geometry hash
    held_out: list[str]  # the geometry hashes of the other shapes of its dataset

    @classmethod
    def create(cls, views: Views, train_rows: np.ndarray) -> Self:
        rows = [entry.metadata for entry in views.entries.values()]
        trained = {rows[row]["geometry"]: rows[row].get("signature", []) for row in train_rows}
        other_rows = np.setdiff1d(np.arange(len(rows)), train_rows)
        return cls(trained=trained, held_out=sorted({rows[row]["geometry"] for row in other_rows}))

    def merge_record(self, earlier: "TrainingRecord") -> Self:
        """Add the record of the backbone that this training started from."""
        held_out = {*self.held_out} - earlier.trained.keys() | {
            *earlier.held_out
        } - self.trained.keys()
        held_out |= {*self.held_out} & {*earlier.held_out}
        return self.replace(trained=earlier.trained | self.trained, held_out=sorted(held_out))

    def find_trained_rows(self, views: Views) -> np.ndarray:
        """Return the rows of `views` that are trained shapes, or copies of them.

        A shape that was held out stays valid even if it has a trained copy: a benchmark's given
        split is used as it is.
        """
        rows = [entry.metadata for entry in views.entries.values()]
        hashes: Sequence[str] = [*(row["geometry"] for row in rows), *self.trained]
        signatures = [*(row.get("signature", []) for row in rows), *self.trained.values()]
        groups = find_copies(hashes, signatures)
        is_copy = np.isin(groups[: len(rows)], groups[len(rows) :])
        return np.flatnonzero(is_copy & ~np.isin(hashes[: len(rows)], self.held_out))


def load_training_record(backbone_directory: Path) -> TrainingRecord | None:
    """Return None for a backbone that mvpipe did not train."""
    if (path := backbone_directory / TRAINING_RECORD_FILE).is_file():
        return TrainingRecord.model_validate(read_json(path))
    # Format 1 has no record, but a workspace still holds the views that the backbone trained on.
    for directory in (backbone_directory, backbone_directory.parent):
        workspace = Workspace(directory.parent.parent)
        if workspace.exists() and (directory / MANIFEST_FILE).is_file():
            artifact = Artifact.open(directory, "backbones")
            options, initial = artifact.manifest.training, artifact.metadata.backbone
            if options and options.views:
                views = workspace.find_artifact(options.views, "views")
                record = TrainingRecord.create(Views(views), split_training_rows(views, options)[0])
                location = initial and initial.directory
                earlier = location and load_training_record(workspace.root / location)
                return record.merge_record(earlier) if earlier else record
    return None


def find_trained_rows(source: Artifact, backbone_directory: Path) -> np.ndarray:
    """Return the rows of `source` that trained the backbone, or are copies of such shapes."""
    if TRAINED_ROWS_FILE in source.manifest.files:
        return np.array(read_json(source.get_file(TRAINED_ROWS_FILE)), np.int64)
    if record := load_training_record(backbone_directory):
        return record.find_trained_rows(open_source_views(source))
    return np.empty(0, np.int64)


def export_trained_rows(model: Artifact, backbone_directory: Path, directory: Path) -> None:
    """Write nothing if the views are gone, as they are when an older export is exported again."""
    with suppress(MvpipeError):
        if load_training_record(backbone_directory):
            rows = find_trained_rows(model, backbone_directory)
            write_json(directory / TRAINED_ROWS_FILE, rows.tolist())


def warn_if_unchecked(export: Artifact) -> None:
    """Training of version 1 accepted a backbone that was fine-tuned on another split."""
    options, steps = export.manifest.training, export.metadata.steps
    if options and options.version == 1 and len({s.id for s in steps if s.kind == "views"}) > 1:
        logger.warning(
            f"The backbone of {export.id} was fine-tuned on other views, which may hold its test "
            "shapes. Export the model from its workspace again, so that this can be checked."
        )


def split_training_rows(
    source: Artifact, options: TrainingOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `source` to train on, and those to validate on."""
    table = source.table
    labelled = np.flatnonzero(np.array(table.get_label_names(options.label)) != "")
    train_rows = np.intersect1d(table.get_rows("train"), labelled)
    validation_rows = np.intersect1d(table.get_rows("validation"), labelled)
    if options.refit:
        return train_rows, validation_rows[:0]
    return np.setdiff1d(train_rows, validation_rows), validation_rows
