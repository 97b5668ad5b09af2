"""`mvpipe export`."""

from pathlib import Path

from ...data.errors import MvpipeError, make_choice_error
from ...data.store.views import Views
from ...data.store.workspace import Workspace
from ..artifacts.selection import (
    open_source_views,
    select_artifact,
    select_descriptor_source,
    select_model,
)
from ..config import ExportConfig
from ..options import stage
from ..reporting.exports import export_descriptors, export_history, export_views
from ..reporting.model_export import export_model
from ..results import PathResult

SOURCE_OPTIONS = {
    "model": ("model",),
    "views": ("views", "features", "model"),
    "descriptors": ("features", "model"),
    "history": ("model", "backbone"),
}


@stage(ExportConfig)
def export(config: ExportConfig) -> PathResult:
    what, workspace, force = config.what, config.workspace, config.force
    if what not in SOURCE_OPTIONS:
        raise make_choice_error("export", what, SOURCE_OPTIONS)
    options = {name for names in SOURCE_OPTIONS.values() for name in names}
    given = {name for name in options if getattr(config, name) is not None}
    if len(given) > 1 or not given <= set(SOURCE_OPTIONS[what]):
        choices = " or ".join(f"--{name}" for name in SOURCE_OPTIONS[what])
        raise MvpipeError(f"`export {what}` reads one artifact. Name it with {choices}.")
    path = Path(config.to).expanduser().absolute()
    if config.backbone is not None:
        backbone = select_artifact(Workspace.open(workspace), "backbones", config.backbone)
        export_history(backbone, path, force)
    elif what in ("model", "history"):
        write = export_model if what == "model" else export_history
        write(select_model(workspace, config.model), path, force)
    elif what == "views" and given <= {"views"}:
        views = select_artifact(Workspace.open(workspace), "views", config.views)
        export_views(Views(views), path, force)
    else:
        artifact = select_descriptor_source(workspace, config.model, config.features)
        if what == "views":
            export_views(open_source_views(artifact, workspace), path, force)
        else:
            export_descriptors(artifact, path, force)
    return PathResult(path)
