"""Finding and removing the files that a workspace no longer needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...data.errors import MvpipeError
from ...data.files import PARTIAL_PATTERN, PARTIAL_SUFFIX, remove_path
from ...data.store.artifact import MANIFEST_FILE, Artifact, DamagedError
from ...data.store.manifest import STAGE_BY_KIND
from ...data.store.rows import INDEX_FILE, RowIndex, is_shard_intact, list_shards
from ...data.store.workspace import Workspace
from .inventory import find_stale_artifacts, list_unfinished


def plan_removals(workspace: Workspace, prefixes: Sequence[str]) -> Iterator[tuple[Path, str]]:
    """Yield each path to remove, with the reason. `prefixes` name further ids to remove."""
    artifacts, damaged = workspace.list_artifacts()
    paths = [*(a.path for a in artifacts), *damaged, *list_unfinished(workspace, artifacts)]
    named = {path for prefix in prefixes for path in _match_prefix(prefix, paths)}
    stale = find_stale_artifacts(workspace, artifacts)
    # An artifact with a damaged manifest may use any upstream artifact and any row.
    damaged_kinds = {path.parent.name for path in {*damaged} - named}
    has_unknown_lineage = bool(damaged_kinds & {"models", "backbones"})
    latest_ids = {workspace.get_latest(kind).id for kind in STAGE_BY_KIND}
    removable_ids = {
        artifact.id
        for artifact in artifacts
        if artifact.manifest.recipe and artifact.id in stale and artifact.id not in latest_ids
        if not (has_unknown_lineage or _has_user_files(artifact))
    }
    roots = [a for a in artifacts if a.path not in named and a.id not in removable_ids]
    users = {step.id: root for root in roots for step in root.metadata.steps}
    for artifact in artifacts:
        if artifact.path in named and (user := users.get(artifact.id)):
            raise MvpipeError(f"{user.id} descends from {artifact.id}. Name it too, or keep both.")

    removed = [artifact for artifact in artifacts if artifact.id not in users]
    kept = [artifact for artifact in artifacts if artifact.id in users]
    for artifact in sorted(removed, key=lambda artifact: artifact.kind != "features"):
        is_named = artifact.path in named
        yield artifact.path, "named" if is_named else f"views {stale[artifact.id]} are newer"
    for path in sorted(named - {artifact.path for artifact in removed}):
        if path.parents[1].name == "rows" and path.parent.name in damaged_kinds:
            raise MvpipeError(f"Damaged {path.parent.name} may use {path}. Name them too.")
        yield path, "named"
    for artifact in removed:
        if artifact.kind not in damaged_kinds:
            for shard in _find_unused_shards(workspace, artifact, kept, artifact.path in named):
                yield shard, "no artifact uses its rows"
    if not has_unknown_lineage:
        for directory in sorted(_get_copied_weights(removed) - _get_copied_weights(kept)):
            yield workspace.root / directory, "no artifact uses these weights"
    yield from (pair for pair in _find_orphaned_files(workspace) if pair[0].parent not in named)


def remove_paths(workspace: Workspace, paths: Iterable[Path]) -> None:
    """Also remove the `latest` records and the directories of rows that this leaves empty."""
    for path in paths:
        remove_path(path)
    for kind in STAGE_BY_KIND:
        if workspace.get_latest(kind).id not in workspace.list_ids(kind):
            remove_path(workspace.get_latest_path(kind))
    for directory in workspace.list_rows_directories():
        if not list_shards(directory):
            with suppress(OSError):
                remove_path(directory / INDEX_FILE)
                directory.rmdir()


def _match_prefix(prefix: str, paths: Sequence[Path]) -> list[Path]:
    """A training that was killed while it published has an artifact and a checkpoint of one id."""
    matches = [path for path in paths if prefix and path.name.startswith(prefix)]
    if (count := len({path.name for path in matches})) != 1:
        raise MvpipeError(f"{count or 'No'} ids start with {prefix!r}. `mvpipe status` lists them.")
    return matches


def _has_user_files(artifact: Artifact) -> bool:
    expected = {MANIFEST_FILE, *artifact.manifest.files}
    return any(p.name not in expected and p.name[0] != "." for p in artifact.path.iterdir())


def _find_unused_shards(
    workspace: Workspace, removed: Artifact, kept: Sequence[Artifact], is_named: bool
) -> list[Path]:
    """Return the shards that only `removed` used. Unfinished work has no artifact, and stays."""
    if (recipe := removed.manifest.recipe) is None:
        return []
    # The features of shapes that are still in a dataset save its next `extract` the work.
    keep_for_views = removed.kind == "features" and not is_named
    users = [
        a for a in kept if a.manifest.recipe == recipe or (keep_for_views and a.kind == "views")
    ]
    try:
        live_keys = {key for artifact in users for key in artifact.table.keys}
        dead_keys = set(removed.table.keys)
    except DamagedError:
        return []
    shard_keys = defaultdict(set)
    for key, entry in RowIndex(workspace.get_rows_directory(removed.kind, recipe)).entries.items():
        shard_keys[entry.shard].add(key)
    return [
        shard for shard, keys in shard_keys.items() if keys & dead_keys and not keys & live_keys
    ]


def _get_copied_weights(artifacts: Sequence[Artifact]) -> set[str]:
    references = filter(None, (artifact.metadata.backbone for artifact in artifacts))
    return {r.directory for r in references if r.directory and r.directory.startswith("weights/")}


def _find_orphaned_files(workspace: Workspace) -> Iterator[tuple[Path, str]]:
    for directory in workspace.list_rows_directories():
        yield from ((s, "damaged") for s in list_shards(directory) if not is_shard_intact(s))
    for directory in workspace.list_output_directories():
        for path in directory.glob(f".*{PARTIAL_SUFFIX}"):
            if PARTIAL_PATTERN.fullmatch(path.name):
                yield path, "left by a command that was killed"
