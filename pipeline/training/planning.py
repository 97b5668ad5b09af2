"""Planning trainings, and running the ones that are not cached."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...data.errors import MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.manifest import TrainingOptions, ViewRecipe
from ...data.store.metadata_cache import load_cache, save_cache
from ...features import BACKBONES
from ...models.devices import select_training_device
from ...models.registry import hash_head_code
from ...render.options import NO_MAPS_ADVICE
from ..artifacts.backbones import ResolvedBackbone
from ..artifacts.leakage import split_training_rows
from ..config import FinetuneConfig, Settings, TrainConfig
from ..context import Context
from ..lineage import build_manifest, explain_rerun, get_inherited_fields, get_versions
from ..progress import ProgressBar, logger
from ..results import StageResult
from .job import TrainingJob
from .tasks import HEAD_THREAD_COUNT, query_settings, train_model

VERSION = 2  # increment with any change to `fitting` that changes a model or its scores


def get_head_and_mode(config: TrainConfig | FinetuneConfig) -> tuple[str, str]:
    """Return the head, with an absolute path if it is a file, and the mode of its settings."""
    if isinstance(config, FinetuneConfig):
        return "meanpool", "finetune"
    head = os.fspath(config.head)
    mode = "end-to-end" if config.end_to_end else "frozen"
    return str(Path(head).absolute()) if _get_head_file(head) else head, mode


def resolve_training_settings(
    context: Context, config: TrainConfig | FinetuneConfig, recipe: ViewRecipe
) -> dict[str, Any]:
    """Validate `config.set`, and add the defaults. That imports torch, so the result is cached."""
    head, mode = get_head_and_mode(config)
    if recipe.maps and mode != "frozen":
        raise MvpipeError(f"A backbone cannot be trained on views with maps. {NO_MAPS_ADVICE}")
    overrides: Settings = {key: str(value) for key, value in (config.set or {}).items()}
    built_in = BACKBONES.get(str(config.backbone))
    if mode == "finetune" and built_in and built_in.rate_factor:
        overrides = {"backbone_rate_factor": str(built_in.rate_factor), **overrides}
    arguments = overrides, recipe.cameras[: 1 if mode == "finetune" else None], mode
    cache_path = context.workspace.get_cache_path([hash_head_code(head), *arguments])
    if file := _get_head_file(head):
        context.executor.cluster.require_path(file)
    if not (settings := load_cache(cache_path)):
        name = f"validation of {head}"
        settings = context.executor.call(name, query_settings, head, *arguments, uses_device=True)
        save_cache(cache_path, settings)
    return settings


def plan_training(
    context: Context,
    config: TrainConfig | FinetuneConfig,
    source: Artifact,
    backbone: ResolvedBackbone | None = None,
) -> TrainingJob:
    """`source` is features, or else views with the `backbone` to train."""
    if not any(source.table.labels):
        raise MvpipeError(describe_missing_labels(source))
    inputs = {"features": None, source.kind: source.id, "backbone": backbone and backbone.name}
    config = replace(config, **{key: inputs[key] for key in inputs.keys() & vars(config).keys()})
    executor, (head, mode) = context.executor, get_head_and_mode(config)
    kind: Literal["backbones", "models"] = "backbones" if mode == "finetune" else "models"
    options = TrainingOptions(
        version=VERSION,
        head_code=hash_head_code(head),
        settings=resolve_training_settings(context, config, source.metadata.recipe),
        seed=config.seed,
        label=config.label,
        refit=config.refit,
        device=select_training_device(executor.device)[0],
        hardware=executor.hardware,
        threads=HEAD_THREAD_COUNT,
        libraries=get_versions(("torch", "timm") if backbone else ("torch",)),
    ).replace(**{source.kind: source.id})
    _require_two_classes(source, options)
    metadata, summary = source.metadata.replace(head=head), f"{Path(head).name}, seed {config.seed}"
    if backbone:
        executor.cluster.require_path(str(backbone.backbone.directory))
        options = options.replace(backbone=backbone.backbone.identity, freeze=config.freeze)
        if options.device == "cpu":
            options.threads = min(w.core_count for w in executor.cluster.get_workers().values())
        precision = "fp16" if options.device == "cuda" else "fp32"
        metadata = backbone.extend_metadata(metadata)
        metadata = metadata.replace(precision=precision, engine_device=options.device)
        method = "fine-tuned" if mode == "finetune" else f"end to end with {summary}"
        summary = f"{backbone.backbone.name}, {method}"
    summary += ", refit" * config.refit
    fields = {"device": executor.hardware, **get_inherited_fields(source)}
    manifest = build_manifest(kind, options, metadata, config.format_command(), summary, **fields)
    return TrainingJob(context.workspace, manifest, source, backbone and backbone.backbone)


def run_trainings(
    context: Context, jobs: Sequence[TrainingJob], start_time: float
) -> list[StageResult]:
    """`jobs` share their source and their label."""
    workspace, executor = context
    _check_leakage(jobs[0])
    uncached = {job.manifest.id: job for job in jobs if not workspace.get_cached(job.manifest)}
    if len(jobs) == len(uncached) == 1:
        explain_rerun(workspace, jobs[0].manifest.kind, jobs[0].options.to_json())
    if uncached and (notice := select_training_device(executor.device)[1]):
        logger.warning(notice)
    fractions = dict.fromkeys(uncached, 0.0)
    with ProgressBar("train", bar_format="{l_bar}{bar}| [{elapsed}<{remaining}]") as progress:

        def update_progress(model_id: str, done: int, total: int) -> None:
            fractions[model_id] = done / total
            progress.set_progress(round(1000 * sum(fractions.values())), 1000 * len(fractions))

        tasks = []
        for model_id, job in uncached.items():
            if workspace.get_checkpoint_directory(model_id).exists():
                logger.info(f"Resuming {model_id} after its last finished epoch.")
            options = {"uses_device": True, "on_progress": partial(update_progress, model_id)}
            tasks.append(executor.submit(f"training of {model_id}", train_model, job, **options))
        executor.wait_for(tasks)
    artifacts = [workspace.find_artifact(job.manifest.id, job.manifest.kind) for job in jobs]
    return [
        StageResult.from_artifact(a, start_time, cached=a.id not in uncached) for a in artifacts
    ]


def run_training(
    context: Context,
    config: TrainConfig | FinetuneConfig,
    source: Artifact,
    backbone: ResolvedBackbone | None,
    start_time: float,
) -> StageResult:
    """Plan and run one training, and make its artifact the latest."""
    job = plan_training(context, config, source, backbone)
    (result,) = run_trainings(context, [job], start_time)
    context.workspace.set_latest(job.manifest.kind, result.id)
    return result


def describe_missing_labels(source: Artifact) -> str:
    return (
        f"{source.metadata.dataset} has no labels to train on. Put its meshes in one directory per "
        "class, or render it with --labels FILE.csv. `mvpipe search` works without labels."
    )


def _check_leakage(job: TrainingJob) -> None:
    train_rows, validation_rows = split_training_rows(job.source, job.options)
    name, rows = (
        ("cross-validation", train_rows)
        if job.source.table.folds
        else ("validation", validation_rows)
    )
    if count := len(np.intersect1d(rows, job.find_leaked_rows())):
        logger.warning(
            f"The backbone was trained on {count:,} of the {len(rows):,} {name} shapes, "
            "so they are not scored."
        )


def _require_two_classes(source: Artifact, options: TrainingOptions) -> None:
    names = source.table.get_label_names(options.label)
    classes = {names[row] for row in split_training_rows(source, options)[0]}
    if len(classes) < 2:
        actual = f"only {classes.pop()!r}" if classes else "none"
        raise MvpipeError(
            f"Training needs shapes of two or more {options.label}es, and the train split of "
            f"{source.metadata.dataset} has {actual}."
        )


def _get_head_file(head: str) -> str:
    return next((name for name in (head, head.rpartition(":")[0]) if name.endswith(".py")), "")
