"""`mvpipe run`."""

import time
from collections.abc import Iterator

from ...features import constrain_device
from ..artifacts.backbones import resolve_workspace_backbone
from ..config import ExtractConfig, FinetuneConfig, RenderConfig, RunConfig, TrainConfig
from ..context import open_context
from ..extraction.job import ExtractionJob
from ..inference.head_conversion import convert_new_head
from ..options import stage
from ..presets import apply_preset, merge_settings
from ..progress import logger
from ..rendering.inputs import resolve_render_input
from ..rendering.job import RenderJob
from ..results import StageResult
from ..training.planning import describe_missing_labels, resolve_training_settings, run_training


@stage(RunConfig, apply_preset)
def run(config: RunConfig) -> list[StageResult]:
    return list(_run_stages(config))


@stage(RunConfig, apply_preset)
def stream_run(config: RunConfig) -> Iterator[StageResult]:
    return _run_stages(config)


def _run_stages(config: RunConfig) -> Iterator[StageResult]:
    """Yield each stage's result as soon as it is ready."""
    start_time, settings = time.perf_counter(), merge_settings("", config.set or {})
    extract_config = config.convert_to(ExtractConfig)
    finetune_config = config.convert_to(FinetuneConfig, set=settings.finetune)
    frozen = {} if config.end_to_end else {"backbone": None, "freeze": 0}
    train_config = config.convert_to(TrainConfig, set=settings.train, **frozen)
    render_input = resolve_render_input(config.convert_to(RenderConfig))
    device = constrain_device(config.device, config.precision)

    with open_context(config, device, create=True) as context:
        workspace, extraction = context.workspace, None
        backbone = resolve_workspace_backbone(workspace, config.backbone)
        rendering = RenderJob(context, render_input)
        if not (config.finetune or config.end_to_end):
            extraction = ExtractionJob(context, extract_config, backbone, rendering.recipe)
            if rendering.missing_count:
                extraction.submit_preparation()
        render_tasks = rendering.submit_shards()
        if extraction:
            extraction.submit_after_rendering(render_tasks)
        # An invalid setting fails now, and not after the slow stages.
        for training_config in [train_config, *[finetune_config] * config.finetune]:
            resolve_training_settings(context, training_config, rendering.recipe)
        yield (result := rendering.publish_result(start_time))

        source = workspace.find_artifact(result.id, "views")
        if config.geometry:
            from ..inference.catalogue import index_library

            index_library(source, render_input.metadata, config.timeout, config.workers)
        if config.finetune:
            yield (
                result := run_training(
                    context, finetune_config, source, backbone, time.perf_counter()
                )
            )
            backbone = resolve_workspace_backbone(workspace, result.id)
        if not config.end_to_end:
            extraction = extraction or ExtractionJob(
                context, extract_config, backbone, rendering.recipe
            )
            yield (result := extraction.publish_result(source, time.perf_counter()))
            source, backbone = workspace.find_artifact(result.id, "features"), None
            if not any(source.table.labels):
                logger.info(describe_missing_labels(source))
                return
        yield (result := run_training(context, train_config, source, backbone, time.perf_counter()))
        convert_new_head(context, result)
