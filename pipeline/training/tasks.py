"""One training, and the tasks that a worker runs for it. Only their subprocess imports torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..execution.worker import TaskContext
from .job import TrainingJob

HEAD_THREAD_COUNT = 2  # fixed, since the thread count changes the trained weights


def train_model(context: TaskContext, job: TrainingJob, directory: Path | None = None) -> None:
    """Publish the result, or only write its files to `directory` if that is given."""
    with context.acquire_process("train", job.options.threads) as process:
        process.call(_train_model, job, directory, on_progress=context.report_progress)


def query_settings(
    context: TaskContext, head: str, overrides: Mapping[str, Any], cameras: Any, mode: str
) -> dict[str, Any]:
    with context.acquire_process("train", HEAD_THREAD_COUNT) as process:
        return process.call(_resolve_settings, head, overrides, cameras, mode)


def _train_model(job: TrainingJob, directory: Path | None) -> None:
    from .fitting import Trainer, train_and_publish

    if directory:
        trainer = Trainer(job)
        trainer.write_files(trainer.fit_model(*job.split_rows()), directory)
    else:
        train_and_publish(job)


def _resolve_settings(head: str, overrides: Mapping[str, Any], cameras: Any, mode: str) -> Any:
    from ...models.settings import resolve_settings

    return resolve_settings(head, overrides, np.array(cameras), mode)
