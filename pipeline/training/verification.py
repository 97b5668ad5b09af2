"""Repeating a stored training."""

from pathlib import Path

from ...data.files import hash_file
from ...data.store.artifact import Artifact
from ...models.registry import hash_head_code
from ..artifacts.backbones import load_initial_backbone
from ..context import Context
from ..progress import logger
from .job import TrainingJob
from .tasks import train_model


def recompute_training(context: Context, artifact: Artifact, directory: Path) -> dict[str, bool]:
    """Return whether each file is equal to the stored one. A training cannot be sampled."""
    manifest, head = artifact.manifest, artifact.metadata.head
    source = context.workspace.find_artifact(manifest.upstream, "features", "views")
    backbone = load_initial_backbone(artifact) if source.kind == "views" else None
    job = TrainingJob(context.workspace, manifest, source, backbone)
    if hash_head_code(head) != job.options.head_code:
        logger.warning(f"The code of {head} has changed since {artifact.id} was trained.")
    context.executor.call(
        f"training of {artifact.id}", train_model, job, directory, uses_device=True
    )
    return {
        name: (directory / name).exists() and hash_file(directory / name) == checksum
        for name, checksum in manifest.files.items()
    }
