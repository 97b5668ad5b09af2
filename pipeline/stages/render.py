"""`mvpipe render`."""

import time

from ..config import RenderConfig
from ..context import open_context
from ..options import stage
from ..rendering.inputs import resolve_render_input
from ..rendering.job import RenderJob
from ..results import StageResult


@stage(RenderConfig)
def render(config: RenderConfig) -> StageResult:
    start_time, render_input = time.perf_counter(), resolve_render_input(config)
    with open_context(config, create=True) as context:
        job = RenderJob(context, render_input)
        job.submit_shards()
        return job.publish_result(start_time)
