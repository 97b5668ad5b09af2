"""Training, scoring and saving a head, a backbone or both. It runs in a worker's subprocess."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...data.files import remove_path, write_json
from ...data.store.features import open_features
from ...data.store.locks import create_lock
from ...data.store.manifest import Scores
from ...data.store.outputs import save_outputs
from ...data.store.table import encode_labels
from ...data.store.views import ViewArray, Views
from ...models.classifier import Classifier, Predictions
from ...models.retrieval import strip_class_probabilities
from ...models.training import fit
from ..artifacts.backbones import BACKBONE_DIRECTORY
from ..artifacts.leakage import TRAINING_RECORD_FILE, TrainingRecord, load_training_record
from ..evaluation.scores import compute_scores
from ..execution.subprocess_main import report_progress
from .job import TrainingJob


class FittedModel(NamedTuple):
    classifier: Classifier
    encoder: Any  # the trained backbone, or None
    predictions: Predictions  # of `Trainer.scored_rows`


def train_and_publish(job: TrainingJob) -> None:
    """If two commands request one model, the second waits and then finds it cached."""
    workspace, manifest = job.workspace, job.manifest
    checkpoint = workspace.get_checkpoint_directory(manifest.id)
    with create_lock(workspace, manifest.id):
        if not workspace.get_cached(manifest):
            trainer = Trainer(job)
            train_rows, validation_rows = job.split_rows()
            model = trainer.fit_model(train_rows, validation_rows, job.backbone and checkpoint)
            scores = trainer.cross_validate(train_rows) or trainer.score_splits(
                model, validation_rows
            )
            history = model.classifier.history
            manifest = manifest.replace(classes=trainer.classes, history=history, **dict(scores))
            with workspace.publish_artifact(manifest) as directory:
                trainer.write_files(model, directory)
        remove_path(checkpoint)


class Trainer:
    """Row arguments index shapes. For `finetune`, each view of a shape is one training example."""

    def __init__(self, job: TrainingJob) -> None:
        torch.set_num_threads(job.options.threads)
        self._job, self._table = job, job.source.table
        self._is_finetuning = job.manifest.kind == "backbones"
        self._views = Views(job.source) if job.backbone else None
        self._inputs: Any = (
            ViewArray(self._views, single_view=self._is_finetuning)
            if self._views
            else open_features(job.source)
        )
        self._examples_per_shape = len(self._inputs) // len(self._table)
        self._train_rows = job.split_rows()[0]
        names = self._table.get_label_names(job.options.label)
        self.classes = sorted({names[row] for row in self._train_rows})
        self._labels = encode_labels(names, self.classes)
        # A model stores its outputs for every shape; a backbone is only scored.
        self.scored_rows = np.arange(len(self._table))
        if self._is_finetuning:
            self.scored_rows = np.setdiff1d(np.flatnonzero(self._labels >= 0), self._train_rows)

    def fit_model(
        self, train_rows: np.ndarray, validation_rows: np.ndarray, checkpoint: Path | None = None
    ) -> FittedModel:
        job, options, encoder = self._job, self._job.options, None
        recipe = job.source.metadata.recipe
        if job.backbone:
            from ...features.network import build_network

            encoder = build_network(job.backbone, recipe.size, options.freeze)
        validation_rows = validation_rows[self._labels[validation_rows] < len(self.classes)]
        classifier = fit(
            self._inputs,
            self._labels.repeat(self._examples_per_shape),
            self._list_examples(train_rows),
            self._list_examples(validation_rows),
            head=job.manifest.metadata.head,
            settings=options.settings,
            classes=self.classes,
            cameras=np.array(recipe.cameras)[: self._inputs.shape[1]],
            seed=options.seed,
            device=options.device,
            encoder=encoder,
            checkpoint=checkpoint,
            progress=report_progress,
        )
        features = self._inputs if encoder is None else classifier.features
        predictions = classifier.apply(features, self._list_examples(self.scored_rows))
        return FittedModel(classifier, encoder, predictions)

    def score_splits(self, model: FittedModel, validation_rows: np.ndarray) -> Scores:
        test_rows = self._table.get_rows("test")
        return Scores(
            metrics=self._score_rows(model, test_rows),
            validation=self._score_rows(model, validation_rows),
            test_count=len(test_rows),
            validation_count=len(validation_rows),
        )

    def cross_validate(self, train_rows: np.ndarray) -> Scores | None:
        """Score each shape with a model that did not train on it, if the dataset has folds."""
        if self._is_finetuning or not self._table.folds:
            return None
        folds = np.array(self._table.folds)
        folds[self._job.find_leaked_rows()] = -1
        if not len(rows := train_rows[folds[train_rows] >= 0]):
            return None
        probabilities = np.zeros((len(folds), len(self.classes)), np.float32)
        fold_scores = []
        for fold in np.unique(folds[rows]):
            held_out = rows[folds[rows] == fold]
            model = self.fit_model(np.setdiff1d(train_rows, held_out), rows[:0])
            probabilities[held_out] = model.predictions.probabilities[held_out]
            fold_scores.append((self._score_rows(model, held_out, train_rows), len(held_out)))
        metrics = compute_scores(self._labels, rows, "", None, probabilities)
        if maps := [s["map"] for s, count in fold_scores if "map" in s for _ in range(count)]:
            metrics["map"] = float(np.mean(maps))
        counts = {"test_count": len(rows), "validation_count": len(rows)}
        return Scores(metrics=metrics, validation=metrics, fold_count=len(fold_scores), **counts)

    def write_files(self, model: FittedModel, directory: Path) -> None:
        if not self._is_finetuning:
            model.classifier.save(directory)
            self._table.save(directory)
            save_outputs(directory, **model.predictions._asdict())
            directory /= BACKBONE_DIRECTORY
        if (backbone := self._job.backbone) and self._views:
            from ...features.network import save_backbone

            save_backbone(model.encoder, backbone, directory)
            record = TrainingRecord.create(self._views, self._train_rows)
            if earlier := load_training_record(backbone.directory):
                record = record.merge_record(earlier)
            write_json(directory / TRAINING_RECORD_FILE, record.to_json())

    def _score_rows(
        self, model: FittedModel, rows: np.ndarray, gallery: np.ndarray | None = None
    ) -> dict[str, float]:
        probabilities, descriptors, *_ = model.predictions
        labels = self._labels[self.scored_rows].repeat(self._examples_per_shape)
        examples = self._list_examples(np.flatnonzero(np.isin(self.scored_rows, rows)))
        class_share = self._job.options.settings["class_share"]
        descriptors = strip_class_probabilities(descriptors, len(self.classes), class_share)
        protocol = self._job.source.metadata.protocol
        descriptors = None if self._is_finetuning else descriptors
        return compute_scores(labels, examples, protocol, descriptors, probabilities, gallery)

    def _list_examples(self, rows: np.ndarray) -> np.ndarray:
        count = self._examples_per_shape
        return (rows[:, None] * count + np.arange(count)).ravel()
