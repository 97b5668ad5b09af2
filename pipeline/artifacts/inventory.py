"""Listing what a workspace holds, and which of it is stale or unfinished."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...data.errors import MvpipeError
from ...data.files import hash_json
from ...data.store.artifact import Artifact
from ...data.store.workspace import Workspace
from ...models.registry import hash_head_code
from ..results import format_percentages, format_size


@dataclass(frozen=True)
class InventoryItem:
    kind: str
    id: str
    path: Path
    bytes: int
    notes: list[str]  # whether it is the latest, stale, unfinished or damaged
    depth: int = 0  # in the tree of artifacts
    upstream: str | None = None
    summary: str = ""
    command: str = ""
    shapes: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    fold_count: int = 0

    def __str__(self) -> str:
        shapes = f"{self.shapes:,} shapes" if self.kind == "views" else ""
        summary = ", ".join(filter(None, [self.summary, shapes, format_size(self.bytes)]))
        notes = "".join(f"  [{note}]" for note in self.notes)
        indent = "    " * self.depth
        branch = f"{indent[:-4]}`-- " if self.depth else ""
        scores = {"validation": self.validation, "test": self.metrics}
        if self.fold_count:
            scores = {f"{self.fold_count}-fold CV": self.metrics}
        details = [f"{name:<10}  {format_percentages(s)}" for name, s in scores.items() if s]
        title = f"{branch}{self.kind} {self.id}  {summary}{notes}"
        return f"\n{indent}  ".join(filter(None, [title, self.command, *details]))


def list_inventory(workspace: Workspace) -> list[InventoryItem]:
    """Return each artifact after its upstream one, then what is unfinished or damaged."""
    artifacts, damaged = workspace.list_artifacts()
    stale, ids = find_stale_artifacts(workspace, artifacts), {artifact.id for artifact in artifacts}

    def walk_tree(artifact: Artifact, depth: int) -> Iterator[InventoryItem]:
        manifest, step = artifact.manifest, artifact.metadata.steps[-1]
        size = get_disk_usage(artifact.path)
        if artifact.kind == "views":
            size += get_disk_usage(workspace.get_rows_directory("views", artifact.metadata.recipe))
        notes = list(_list_notes(workspace, artifact, stale.get(artifact.id)))
        yield InventoryItem(
            *(artifact.kind, artifact.id, artifact.path, size, notes, depth, manifest.upstream),
            *(step.summary, step.command, manifest.shape_count),
            *(manifest.metrics, manifest.validation, manifest.fold_count),
        )
        for child in artifacts:
            if child.manifest.upstream == artifact.id:
                yield from walk_tree(child, depth + 1)

    roots = [artifact for artifact in artifacts if artifact.manifest.upstream not in ids]
    items = [item for root in roots for item in walk_tree(root, 0)]
    notes = dict.fromkeys(
        list_unfinished(workspace, artifacts), "unfinished: its command resumes it"
    )
    for path, note in (notes | dict.fromkeys(damaged, "damaged: its command rebuilds it")).items():
        kind = path.parent.relative_to(workspace.root).as_posix()
        items.append(InventoryItem(kind, path.name, path, get_disk_usage(path), [note]))
    return items


def find_stale_artifacts(workspace: Workspace, artifacts: Sequence[Artifact]) -> dict[str, str]:
    """Map the id of each artifact whose dataset was rendered again to that of the newer views."""
    series = {views.id: get_series_name(views) for views in artifacts if views.kind == "views"}
    newest = {name: id for id, name in series.items()}
    for name in newest:  # reverting an edit makes older views the current ones again
        if series.get(latest_id := workspace.get_latest(name).id) == name:
            newest[name] = latest_id
    replacements = {id: newest[name] for id, name in series.items() if newest[name] != id}
    roots = {artifact.id: artifact.metadata.steps[0].id for artifact in artifacts}
    return {id: replacements[root] for id, root in roots.items() if root in replacements}


def get_series_name(views: Artifact) -> str:
    """Return a name that is shared by the renders of one dataset with the same options."""
    metadata = views.metadata
    options = [metadata.source, metadata.labels, metadata.recipe.to_json(), metadata.up]
    return f"views-{hash_json(options + ['given'] * metadata.up_given)[:12]}"


def list_unfinished(workspace: Workspace, artifacts: Sequence[Artifact]) -> list[Path]:
    """Return the checkpoints, and the directories of rows that no artifact uses."""
    used = {workspace.get_rows_directory(a.kind, r) for a in artifacts if (r := a.manifest.recipe)}
    unused = [path for path in workspace.list_rows_directories() if path not in used]
    return unused + workspace.list_checkpoint_directories()


def get_disk_usage(path: Path) -> int:
    total = 0
    with suppress(FileNotFoundError):  # a running stage renames its files
        for file in [path, *path.rglob("*")]:
            with suppress(FileNotFoundError):
                total += file.stat().st_size if file.is_file() else 0
    return total


def _list_notes(workspace: Workspace, artifact: Artifact, newer_views: str | None) -> Iterator[str]:
    if workspace.get_latest(artifact.kind).id == artifact.id:
        yield "latest"
    if artifact.kind == "views" and artifact.manifest.failures:
        yield f"{len(artifact.manifest.failures):,} failed"
    if newer_views:
        yield f"stale: views {newer_views} are newer"
    if artifact.kind == "models" and (options := artifact.manifest.training):
        with suppress(MvpipeError):  # the head's file may be gone; the model has its own copy
            if hash_head_code(artifact.metadata.head) != options.head_code:
                yield "stale: the head's code has changed"
