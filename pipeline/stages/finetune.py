"""`mvpipe finetune`."""

import time

from ..artifacts.backbones import resolve_workspace_backbone
from ..artifacts.selection import select_artifact
from ..config import FinetuneConfig
from ..context import open_context
from ..options import stage
from ..results import StageResult
from ..training.planning import run_training


@stage(FinetuneConfig)
def finetune(config: FinetuneConfig) -> StageResult:
    start_time = time.perf_counter()
    with open_context(config, config.device) as context:
        views = select_artifact(context.workspace, "views", config.views)
        backbone = resolve_workspace_backbone(context.workspace, config.backbone)
        return run_training(context, config, views, backbone, start_time)
