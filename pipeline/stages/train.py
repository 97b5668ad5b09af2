"""`mvpipe train`."""

import time

from ...data.errors import MvpipeError
from ...data.store.workspace import Workspace
from ..artifacts.backbones import resolve_workspace_backbone
from ..artifacts.selection import select_artifact
from ..config import ExtractConfig, PathLike, TrainConfig
from ..context import open_context
from ..inference.head_conversion import convert_new_head
from ..options import stage
from ..progress import logger
from ..results import StageResult
from ..training.planning import run_training


@stage(TrainConfig)
def train(config: TrainConfig) -> StageResult:
    start_time = time.perf_counter()
    if not config.end_to_end and (config.views or config.backbone or config.freeze):
        raise MvpipeError("--views, --backbone and --freeze require --end-to-end.")
    with open_context(config, config.device) as context:
        workspace = context.workspace
        if config.end_to_end:
            features = config.features and workspace.find_artifact(config.features, "features")
            views_id = config.views or (features.manifest.upstream if features else None)
            source = select_artifact(workspace, "views", views_id)
            name = config.backbone or _get_default_backbone(workspace, config.features)
            backbone = resolve_workspace_backbone(workspace, name)
        else:
            source, backbone = select_artifact(workspace, "features", config.features), None
        result = run_training(context, config, source, backbone, start_time)
        convert_new_head(context, result)
        return result


def _get_default_backbone(workspace: Workspace, features_id: str | None) -> PathLike:
    """Return that of `features_id`, or else the one that was last fine-tuned or extracted with."""
    tuned, extracted = workspace.get_latest("backbones"), workspace.get_latest("features")
    name = tuned.id or ExtractConfig.backbone
    if features_id or extracted.time > tuned.time:
        reference = workspace.find_artifact(features_id, "features").metadata.backbone
        name = reference.name if reference else name
    logger.info(f"Using backbone {name}")
    return name
