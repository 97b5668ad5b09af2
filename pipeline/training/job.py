"""One training, as it is sent to a worker."""

from typing import NamedTuple

import numpy as np

from ...data.store.artifact import Artifact
from ...data.store.manifest import Manifest, TrainingOptions
from ...data.store.workspace import Workspace
from ...features import Backbone
from ..artifacts.backbones import load_initial_backbone
from ..artifacts.leakage import split_training_rows
from ..evaluation.scores import find_leaked_rows


class TrainingJob(NamedTuple):
    workspace: Workspace
    manifest: Manifest  # of kind "models", or "backbones" for `finetune`
    source: Artifact  # features; or views, if there is a `backbone` to train
    backbone: Backbone | None

    @property
    def options(self) -> TrainingOptions:
        assert self.manifest.training is not None
        return self.manifest.training

    def find_leaked_rows(self) -> np.ndarray:
        """Return the rows that the backbone was trained on before this job."""
        backbone, reference = self.backbone, self.source.metadata.backbone
        if reference and reference.directory:
            backbone = load_initial_backbone(self.source)
        return find_leaked_rows(self.source, backbone)

    def split_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to train on, and those to validate on."""
        train_rows, validation_rows = split_training_rows(self.source, self.options)
        return train_rows, np.setdiff1d(validation_rows, self.find_leaked_rows())
