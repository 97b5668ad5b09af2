"""`mvpipe extract`."""

import time

from ...features import constrain_device
from ..artifacts.backbones import resolve_workspace_backbone
from ..artifacts.selection import select_artifact
from ..config import ExtractConfig
from ..context import open_context
from ..extraction.job import ExtractionJob
from ..options import stage
from ..results import StageResult


@stage(ExtractConfig)
def extract(config: ExtractConfig) -> StageResult:
    start_time = time.perf_counter()
    with open_context(config, constrain_device(config.device, config.precision)) as context:
        views = select_artifact(context.workspace, "views", config.views)
        backbone = resolve_workspace_backbone(context.workspace, config.backbone)
        job = ExtractionJob(context, config, backbone, views.metadata.recipe)
        return job.publish_result(views, start_time)
