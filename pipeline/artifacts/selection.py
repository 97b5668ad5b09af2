"""Selecting the artifact that a command reads: the one that it names, or else the latest."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ...data.errors import MvpipeError
from ...data.store.artifact import MANIFEST_FILE, Artifact
from ...data.store.manifest import Kind
from ...data.store.views import Views
from ...data.store.workspace import Workspace
from ..config import PathLike
from ..lineage import format_lineage
from ..progress import logger


def select_artifact(workspace: Workspace, kind: Kind, prefix: str | None) -> Artifact:
    artifact = workspace.find_artifact(prefix, kind)
    if not prefix:
        if kind == "features":
            _require_current_features(workspace, artifact)
        _log_selection(artifact)
    return artifact


def select_model(workspace: PathLike | None, model: PathLike | None) -> Artifact:
    """`model` is an id, or the directory of an exported model, which needs no workspace."""
    if model is not None and ((path := Path(model).expanduser()) / MANIFEST_FILE).is_file():
        artifact = Artifact.open(path.resolve(), "models")
        if artifact.kind != "models":
            raise MvpipeError(f"{model} holds {artifact.kind}, not a model.")
        return artifact
    if model is not None and not re.fullmatch("[0-9a-f]+", str(model)):
        raise MvpipeError(
            f"{model} is neither a model's id nor a directory with its {MANIFEST_FILE}. "
            "`mvpipe status` lists the ids, and `mvpipe export model` writes such a directory."
        )
    return select_artifact(
        Workspace.open(workspace), "models", None if model is None else str(model)
    )


def select_descriptor_source(
    workspace: PathLike | None, model: PathLike | None, features: str | None
) -> Artifact:
    """By default, return the latest model, unless other features were extracted after it."""
    if model is not None and features is not None:
        raise MvpipeError("Give --model or --features, not both.")
    if model is not None:
        return select_model(workspace, model)
    store = Workspace.open(workspace)
    trained, extracted = store.get_latest("models"), store.get_latest("features")
    if features is None and trained.id:
        upstream = store.find_artifact(trained.id, "models").manifest.upstream
        if trained.time > extracted.time or upstream == extracted.id:
            return select_artifact(store, "models", None)
    return select_artifact(store, "features", features)


def has_text_features(artifact: Artifact) -> bool:
    """Whether `artifact` holds features that can be compared with text."""
    reference = artifact.metadata.backbone
    return artifact.kind == "features" and bool(reference and "text_model" in reference.identity)


def find_text_features(workspace: Workspace, backbone_name: str | None = None) -> Artifact | None:
    """Return the newest CLIP features of the shapes of the latest views, whatever their rig."""
    latest_views, candidates = workspace.get_latest("views").id, []
    for id in workspace.list_ids("features"):
        with suppress(MvpipeError):  # it is damaged, or its views were removed
            artifact = workspace.find_artifact(id, "features")
            reference, upstream = artifact.metadata.backbone, artifact.manifest.upstream
            if (
                has_text_features(artifact)
                and backbone_name in (None, reference and reference.name)
                and _have_same_shapes(workspace, upstream, latest_views)
            ):
                candidates.append(artifact)
    if not candidates:
        return None
    latest_id = workspace.get_latest("features").id
    artifact = max(candidates, key=lambda item: (item.id == latest_id, item.manifest.created))
    _log_selection(artifact)
    return artifact


def get_parent_workspace(artifact: Artifact, fallback: PathLike | None = None) -> Workspace:
    """Return the workspace that stores `artifact`, or `fallback` for an exported model."""
    workspace = Workspace.from_artifact(artifact)
    return workspace if workspace.exists() else Workspace.open(fallback)


def open_source_views(artifact: Artifact, fallback: PathLike | None = None) -> Views:
    """Open the views that `artifact` was computed from."""
    views_id = artifact.metadata.steps[0].id
    return Views(get_parent_workspace(artifact, fallback).find_artifact(views_id, "views"))


def _log_selection(artifact: Artifact) -> None:
    noun = artifact.kind.replace("models", "model")
    logger.info(f"Using {noun} {artifact.id}: {format_lineage(artifact)}")


@lru_cache  # an id determines its table, which is slow to read
def _have_same_shapes(workspace: Workspace, first_id: str | None, second_id: str) -> bool:
    """Whether two views artifacts have the same meshes, ids and labels."""
    if first_id == second_id:
        return True
    first, second = (workspace.find_artifact(id, "views").table for id in (first_id, second_id))
    return (first.ids, first.keys, first.labels) == (second.ids, second.keys, second.labels)


def _require_current_features(workspace: Workspace, features: Artifact) -> None:
    rendered = workspace.get_latest("views")
    is_newer = rendered.time > workspace.get_latest("features").time
    if is_newer and rendered.id != features.manifest.upstream:
        raise MvpipeError(
            f"Views {rendered.id} were rendered since the last extract. Run `mvpipe extract` to "
            f"use them, or add `--features {features.id}` to use the earlier features."
        )
