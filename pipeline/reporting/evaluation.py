"""A model's scores, and its outputs on the split that its report shows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...data.store.artifact import Artifact
from ...data.store.manifest import Scores
from ...models.retrieval import RetrievalScores, compute_modelnet_scores
from ..evaluation.outputs import ShapeOutputs
from ..results import compute_accuracy_interval


@dataclass(frozen=True)
class ModelEvaluation:
    """The arrays have a row for each labelled shape of `split`, sorted by class."""

    artifact: Artifact
    name: str
    scores: Scores
    split: str
    classes: list[str]  # those of the model, then any that it was not trained on
    ids: list[str]
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    unsure: np.ndarray
    descriptors: np.ndarray
    attention: np.ndarray | None

    @classmethod
    def load(cls, artifact: Artifact, name: str) -> Self:
        """Use the test split; without one, validation; without that, the training shapes."""
        outputs, table = ShapeOutputs.load(artifact), artifact.table
        assert outputs.probabilities is not None and outputs.unsure is not None
        splits = {split: outputs.get_held_out_rows(split) for split in ("test", "validation")}
        splits["train"] = np.intersect1d(
            table.get_rows("train"), np.flatnonzero(outputs.labels >= 0)
        )
        split, rows = next((split, rows) for split, rows in splits.items() if len(rows))
        rows = rows[np.argsort(outputs.labels[rows], kind="stable")]
        classes = artifact.manifest.classes
        return cls(
            artifact=artifact,
            name=name,
            scores=outputs.score_splits(artifact.metadata.protocol),
            split=split,
            classes=classes + sorted(set(outputs.label_names) - {*classes, ""}),
            ids=[table.ids[row] for row in rows],
            labels=outputs.labels[rows],
            predicted=outputs.probabilities[rows].argmax(1),
            confidence=outputs.probabilities[rows].max(1),
            unsure=outputs.unsure[rows],
            descriptors=outputs.descriptors[rows],
            attention=None if outputs.attention is None else outputs.attention[rows],
        )

    @property
    def has_accuracy(self) -> bool:
        """Accuracy is meaningless on training shapes, and on PSB's unseen test classes."""
        return self.split != "train" and self.artifact.metadata.protocol != "psb"

    @property
    def accuracy_interval(self) -> tuple[float, float] | None:
        return compute_accuracy_interval(self.scores)

    @cached_property
    def is_misclassified(self) -> np.ndarray:
        return (self.predicted != self.labels) & self.has_accuracy

    @cached_property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @cached_property
    def class_accuracy(self) -> dict[str, float]:
        errors, sizes = np.bincount(self.labels, self.is_misclassified), self.class_sizes
        return {self.classes[i]: float(1 - errors[i] / sizes[i]) for i in np.flatnonzero(sizes)}

    @cached_property
    def retrieval(self) -> RetrievalScores:
        """Empty for training shapes."""
        rows = np.arange(0 if self.split == "train" else len(self.ids))
        return compute_modelnet_scores(self.descriptors, self.labels, rows, rows)

    @cached_property
    def ground_truth(self) -> dict[str, str]:
        """The label of each id. The scores of two models are comparable if this is equal."""
        return {id: self.classes[label] for id, label in zip(self.ids, self.labels, strict=True)}

    def format_prediction(self, row: int) -> str:
        unsure = ", unsure" if self.unsure[row] else ""
        return f"{self.classes[self.predicted[row]]} ({self.confidence[row]:.1%}{unsure})"
