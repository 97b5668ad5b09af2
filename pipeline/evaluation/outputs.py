"""The stored outputs of a model or of features, prepared for scoring."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.store.artifact import Artifact
from ...data.store.features import open_features
from ...data.store.manifest import Scores
from ...data.store.outputs import load_outputs
from ...data.store.table import encode_labels
from ...data.store.workspace import Workspace
from ...models.retrieval import compute_mean_descriptors, strip_class_probabilities
from ..artifacts.backbones import BACKBONE_DIRECTORY, load_backbone
from ..artifacts.leakage import TRAINED_ROWS_FILE, warn_if_unchecked
from .scores import compute_scores, find_leaked_rows


@dataclass(frozen=True)
class ShapeOutputs:
    """Each array has a row for each shape. Only a model has the last three."""

    artifact: Artifact
    label_names: list[str]
    labels: np.ndarray
    excluded_rows: np.ndarray  # outside the test split, and seen by the head or the backbone
    descriptors: np.ndarray  # with no class probabilities, and centred without the test shapes
    probabilities: np.ndarray | None = None
    unsure: np.ndarray | None = None
    attention: np.ndarray | None = None

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Raise MvpipeError if the backbone was trained on a test shape."""
        manifest, table, arrays = artifact.manifest, artifact.table, load_outputs(artifact)
        descriptors, options = arrays["descriptors"], manifest.training
        if options:
            share = options.settings.get("class_share", 0)
            descriptors = strip_class_probabilities(descriptors, len(manifest.classes), share)
        elif manifest.to_json().get("format") == 1:  # it was centred on all shapes
            rows = np.flatnonzero(np.array(table.splits) != "test")
            descriptors = compute_mean_descriptors(open_features(artifact), centre_rows=rows)[0]
        names = table.get_label_names(options.label if options else "class")
        labels, excluded_rows = (
            encode_labels(names, manifest.classes),
            _find_excluded_rows(artifact),
        )
        predictions = map(arrays.get, ("probabilities", "unsure", "attention"))
        return cls(artifact, names, labels, excluded_rows, descriptors, *predictions)

    def get_held_out_rows(self, split: str) -> np.ndarray:
        """`split` is "validation" or "test"."""
        rows = np.setdiff1d(self.artifact.table.get_rows(split), self.excluded_rows)
        return rows[self.labels[rows] >= 0]

    def score_splits(self, protocol: str) -> Scores:
        """Score validation and test, or return the cross-validated estimate in their place."""
        manifest, table = self.artifact.manifest, self.artifact.table
        if manifest.fold_count:
            return Scores(**{name: getattr(manifest, name) for name in Scores.model_fields})
        gallery, fold_count = None, 0
        test_rows, validation_rows = map(self.get_held_out_rows, ("test", "validation"))
        if table.folds and not manifest.training:  # no head is trained, so any fold is held out
            gallery, fold_count = table.get_rows("train"), max(table.folds) + 1
            fold_rows = np.flatnonzero(np.array(table.folds) >= 0)
            test_rows = validation_rows = np.setdiff1d(fold_rows, self.excluded_rows)
        probabilities = None if manifest.metadata.protocol == "psb" else self.probabilities
        metrics, validation = (
            compute_scores(self.labels, rows, protocol, self.descriptors, probabilities, gallery)
            for rows in (test_rows, validation_rows)
        )
        counts = {"test_count": len(test_rows), "validation_count": len(validation_rows)}
        return Scores(metrics=metrics, validation=validation, fold_count=fold_count, **counts)


def _find_excluded_rows(artifact: Artifact) -> np.ndarray:
    manifest, reference = artifact.manifest, artifact.metadata.backbone
    validation_rows = artifact.table.get_rows("validation")
    rows = validation_rows[: None if manifest.training and manifest.training.refit else 0]
    if TRAINED_ROWS_FILE not in manifest.files and not Workspace.from_artifact(artifact).exists():
        warn_if_unchecked(artifact)
        # An older export records only how many shapes its training could score.
        is_incomplete = not manifest.validation or 0 < manifest.validation_count < len(
            validation_rows
        )
        return validation_rows if is_incomplete else rows
    if (reference and reference.directory) or (artifact.path / BACKBONE_DIRECTORY).is_dir():
        return np.union1d(rows, find_leaked_rows(artifact, load_backbone(artifact)))
    return rows
