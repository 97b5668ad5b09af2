"""Backbones as a workspace refers to them: by name, by file, or by the id of a `finetune`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ...data.errors import MvpipeError
from ...data.files import write_json
from ...data.store.artifact import Artifact
from ...data.store.manifest import BackboneReference, Metadata, Step
from ...data.store.workspace import Workspace
from ...features import BACKBONES, Backbone, resolve_backbone
from ..config import PathLike
from .leakage import TRAINING_RECORD_FILE, load_training_record

BACKBONE_DIRECTORY = "backbone"  # in a model that was trained end to end, or exported


class ResolvedBackbone(NamedTuple):
    backbone: Backbone
    name: str  # a value of `--backbone`
    directory: str | None  # relative to the workspace; None for a backbone of the registry
    steps: list[Step]  # of its fine-tuning

    def extend_metadata(self, metadata: Metadata) -> Metadata:
        identity = self.backbone.identity
        reference = BackboneReference(name=self.name, directory=self.directory, identity=identity)
        return metadata.replace(backbone=reference, steps=[*metadata.steps, *self.steps])


def resolve_workspace_backbone(workspace: Workspace, name: PathLike) -> ResolvedBackbone:
    """Copy external weights into the workspace, so that its models cannot lose them."""
    name, steps = os.fspath(name), []
    if name in BACKBONES:
        return ResolvedBackbone(resolve_backbone(name), name, None, steps)
    if re.fullmatch(r"[0-9a-f]{1,12}", name) and not Path(name).exists():
        artifact = workspace.find_artifact(name, "backbones")
        artifact.verify_files()
        name, directory, steps = artifact.id, artifact.path, artifact.metadata.steps
    else:
        external = resolve_backbone(name)
        directory = workspace.get_weights_directory(external.identity)
        try:
            Backbone.load(directory)
        except MvpipeError:
            copy_backbone(external, directory)
    relative = directory.relative_to(workspace.root).as_posix()
    return ResolvedBackbone(Backbone.load(directory), name, relative, steps)


def copy_backbone(backbone: Backbone, directory: Path) -> None:
    """Copy its weights, and the record of the shapes that trained it."""
    if record := load_training_record(backbone.directory):
        write_json(directory / TRAINING_RECORD_FILE, record.to_json())
    backbone.copy_to(directory)


def load_backbone(artifact: Artifact) -> Backbone:
    """Return the backbone that computes the features of `artifact`, after any training."""
    if (artifact.path / BACKBONE_DIRECTORY).is_dir():
        return Backbone.load(artifact.path / BACKBONE_DIRECTORY)
    return load_initial_backbone(artifact)


def load_initial_backbone(artifact: Artifact) -> Backbone:
    """Return the backbone that the stage of `artifact` was given, before any training."""
    reference = artifact.metadata.backbone
    assert reference is not None
    if reference.directory:
        backbone = Backbone.load(Workspace.from_artifact(artifact).root / reference.directory)
    else:
        backbone = resolve_backbone(reference.name)
    if backbone.identity != reference.identity:
        raise MvpipeError(
            f"The weights of {reference.name} are not those that {artifact.id} was made with. "
            "Run `mvpipe extract` again."
        )
    return backbone
