"""`mvpipe report`."""

from collections.abc import Sequence
from pathlib import Path

from ...data.errors import MvpipeError
from ...data.files import hash_json
from ...data.store.views import Views
from ...data.store.workspace import Workspace
from ..artifacts.selection import select_artifact, select_model
from ..config import ReportConfig
from ..options import stage
from ..reporting.output_files import create_file
from ..reporting.reports import build_models_report, build_views_report
from ..results import PathResult


@stage(ReportConfig)
def report(config: ReportConfig) -> PathResult:
    model, workspace = config.model, config.workspace
    names = [model] if isinstance(model, str) or not isinstance(model, Sequence) else model
    if names and config.views:
        raise MvpipeError("Give --model or --views, not both.")
    if names or (not config.views and Workspace.open(workspace).get_latest("models").id):
        selected = [select_model(workspace, name) for name in names or [None]]
    else:
        selected = [select_artifact(Workspace.open(workspace), "views", config.views)]
    artifacts = {artifact.id: artifact for artifact in selected}
    name = selected[0].id if len(artifacts) == 1 else hash_json(list(artifacts))[:12]
    path = config.to or Workspace.open(workspace, create=True).get_report_path(name)
    with create_file(path, config.force or not config.to) as page:
        if selected[0].kind == "views":
            page.write_bytes(build_views_report(Views(selected[0])))
        else:
            page.write_bytes(build_models_report(list(artifacts.values()), workspace))
    return PathResult(Path(path).expanduser().absolute())
