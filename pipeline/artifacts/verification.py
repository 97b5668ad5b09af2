"""Verifying the checksums of everything that a workspace stores."""

from collections.abc import Callable
from dataclasses import dataclass

from ...data.errors import MvpipeError
from ...data.messages import format_count
from ...data.store.artifact import MANIFEST_FILE, Artifact, DamagedError
from ...data.store.rows import is_shard_intact, list_shards, report_damaged_shard
from ...data.store.views import Views
from ...data.store.workspace import Workspace
from .backbones import load_initial_backbone


@dataclass(frozen=True)
class Verification:
    checked: str
    problems: list[str]

    def __str__(self) -> str:
        summary = f"{self.checked}: {format_count(len(self.problems), 'problem')}."
        return "\n".join([*self.problems, summary])


def verify_checksums(workspace: Workspace) -> Verification:
    artifacts, damaged = workspace.list_artifacts()
    shards = [shard for path in workspace.list_rows_directories() for shard in list_shards(path)]
    problems = [
        f"{report_damaged_shard(shard)} If that leaves it, `mvpipe clean` removes it."
        for shard in shards
        if not is_shard_intact(shard)
    ]
    problems += [str(DamagedError.from_path(p / MANIFEST_FILE, p.parent.name)) for p in damaged]
    for artifact in artifacts:
        checks: list[Callable[[Artifact], object]] = [Artifact.verify_files]
        if artifact.metadata.backbone is None:
            checks.append(Views)
        elif artifact.metadata.backbone.directory:
            checks.append(load_initial_backbone)
        for check in checks:
            try:
                check(artifact)
            except MvpipeError as error:
                problems.append(str(error))
    counts = format_count(len(artifacts), "artifact"), format_count(len(shards), "shard")
    return Verification(f"Checked {counts[0]} and {counts[1]}", list(dict.fromkeys(problems)))
