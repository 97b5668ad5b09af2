"""Training again with the edited labels, for `mvpipe serve`."""

from typing import Any

from ...data.errors import MvpipeError
from ..browsing.collection import Collection
from ..browsing.recorded_options import recover_options
from ..inference.geometry_cache import register_library
from ..presets import load_preset
from ..progress import ProgressListener, observe_progress
from ..results import StageResult
from .explore import require_features
from .extract import extract
from .render import render
from .train import train


def retrain_model(collection: Collection, on_progress: ProgressListener) -> StageResult:
    """Repeat the stages that made `collection`, with its label file. Only the head is new work."""
    root, model = collection.workspace.root, collection.model
    source_id = (model and model.manifest.upstream) or require_features(collection).id
    # Of the heads, that of the parts preset needs the fewest labels.
    options: dict[str, Any] = {"head": load_preset("parts")["head"]}
    options |= recover_options(model) if model else {}
    if len(collection.read_labels().counts.keys() - {""}) < 2:
        raise MvpipeError("Training needs two or more classes. Label more shapes first.")

    with observe_progress(on_progress):
        on_progress("render", 0, None)
        views_id = _render_with_edits(collection)
        on_progress("extract", 0, None)
        source = collection.workspace.find_artifact(source_id, "features", "views")
        new_ids = {}
        # The collection's features go last, so that they stay the latest.
        for features in filter(None, [source, collection.text_features, collection.features]):
            if features.kind == "features":
                arguments = recover_options(features)
                new_ids[features.id] = extract(**arguments, views=views_id, workspace=root).id
        on_progress("train", 0, None)
        options[source.kind] = new_ids.get(source.id, views_id)
        return train(**options, workspace=root)


def _render_with_edits(collection: Collection) -> str:
    """Return the id of the new views."""
    workspace, options = collection.workspace, recover_options(collection.artifact)
    collection.label_store.refresh_from_dataset()
    views_id = render(**options, labels=collection.label_store.path, workspace=workspace.root).id
    if collection.is_library:
        views = workspace.find_artifact(views_id, "views")
        register_library(views, views.metadata.replace(source=options["dataset"]))
    return views_id
