"""The workspace: its directory layout, its artifacts and the latest artifact of each kind."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from ..errors import MvpipeError
from ..files import atomic_write, hash_json, read_json, remove_path, write_json
from .artifact import FORMAT, Artifact, DamagedError, check_format, write_manifest
from .manifest import STAGE_BY_KIND, Kind, Manifest, Record

MARKER_FILE = "mvpipe-workspace.json"
ID_PATTERN = re.compile(r"[0-9a-f]{12}")
OUTPUT_DIRECTORIES = ("evaluations", "geometry", "labels", "latest", "memos", "reports")


class Latest(NamedTuple):
    id: str = ""
    time: int = 0


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None, *, create: bool = False) -> Self:
        root = Path(path or os.environ.get("MVPIPE_WORKSPACE") or "mvpipe-work")
        root = root.expanduser().absolute()
        marker = root / MARKER_FILE
        if not marker.exists():
            if not create:
                raise MvpipeError(
                    f"There is no workspace at {root}. "
                    "Run `mvpipe render DATASET` first, or name one with --workspace."
                )
            write_json(marker, {"format": FORMAT})
        try:
            check_format(read_json(marker)["format"], root)
        except (ValueError, KeyError, TypeError):
            raise DamagedError(f"{marker} is damaged. Delete it, and render again.") from None
        return cls(root)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> Self:
        """Return the workspace that stores `artifact`. For an exported model it does not exist."""
        return cls(artifact.path.parent.parent)

    def exists(self) -> bool:
        return (self.root / MARKER_FILE).exists()

    def get_rows_directory(self, kind: Kind, recipe: Record) -> Path:
        return self.root / "rows" / kind / recipe.compute_hash()[:12]

    def get_checkpoint_directory(self, artifact_id: str) -> Path:
        return self.root / "checkpoints" / artifact_id

    def get_weights_directory(self, identity: object) -> Path:
        return self.root / "weights" / hash_json(identity)[:12]

    def get_evaluation_directory(self, evaluation_id: str) -> Path:
        return self.root / "evaluations" / evaluation_id

    def get_report_path(self, name: str) -> Path:
        return self.root / "reports" / f"{name}.html"

    def get_label_path(self, name: str) -> Path:
        return self.root / "labels" / f"{name}.csv"

    def get_cache_path(self, key: object) -> Path:
        return self.root / "memos" / f"{hash_json(key)}.memo"

    def get_latest_path(self, group: str) -> Path:
        return self.root / "latest" / f"{group}.json"

    @property
    def geometry_directory(self) -> Path:
        return self.root / "geometry"

    @property
    def locks_directory(self) -> Path:
        return self.root / "locks"

    def list_rows_directories(self) -> list[Path]:
        return self._list_directories("rows/*")

    def list_checkpoint_directories(self) -> list[Path]:
        return self._list_directories("checkpoints")

    def list_output_directories(self) -> list[Path]:
        """Return every directory in which a command can leave a temporary file."""
        names = (".", *STAGE_BY_KIND, *OUTPUT_DIRECTORIES)
        nested = map(self._list_directories, ("rows/*", "checkpoints", "weights"))
        return [self.root / name for name in names] + [path for paths in nested for path in paths]

    def list_ids(self, kind: Kind) -> list[str]:
        return [path.name for path in self._list_directories(kind)]

    def list_artifacts(self) -> tuple[list[Artifact], list[Path]]:
        """Return every artifact, oldest first, and the directories with a damaged manifest."""
        artifacts, damaged = [], []
        for kind in STAGE_BY_KIND:
            for path in self._list_directories(kind):
                try:
                    artifacts.append(Artifact.open(path, kind))
                except DamagedError:
                    damaged.append(path)
        return sorted(artifacts, key=lambda artifact: artifact.manifest.created), damaged

    def find_artifact(self, prefix: str | None, *kinds: Kind) -> Artifact:
        """Return the artifact whose id starts with `prefix`; if None, the latest of `kinds[0]`."""
        kinds = kinds or tuple(STAGE_BY_KIND)
        prefix = prefix or self.get_latest(kinds[0]).id
        if not prefix and self.list_ids(kinds[0]):
            raise MvpipeError(
                f"{self.root} has no record of its latest {kinds[0]}. "
                "Give an id: `mvpipe status` lists them."
            )
        if not prefix:
            stage = STAGE_BY_KIND[kinds[0]]
            raise MvpipeError(f"{self.root} has no {kinds[0]} yet. Run `mvpipe {stage}` first.")
        matches: dict[str, Kind] = {
            id: kind for kind in kinds for id in self.list_ids(kind) if id.startswith(prefix)
        }
        if len(matches) > 1:
            raise MvpipeError(f"{prefix!r} could be any of {', '.join(matches)}. Give more digits.")
        if not matches:
            raise MvpipeError(
                f"No {' or '.join(kinds)} in {self.root} have an id that starts with {prefix!r}. "
                "`mvpipe status` lists the ids."
            )
        artifact_id, kind = matches.popitem()
        return Artifact.open(self.root / kind / artifact_id, kind)

    def get_cached(self, manifest: Manifest) -> Artifact | None:
        """Return the stored artifact with the id of `manifest`, if all its files are intact."""
        try:
            artifact = Artifact.open(self.root / manifest.kind / manifest.id, manifest.kind)
            artifact.verify_files()
        except DamagedError:
            return None
        return artifact

    @contextmanager
    def publish_artifact(self, manifest: Manifest) -> Iterator[Path]:
        """Yield a directory to fill. On exit it becomes an artifact, with `manifest` as updated."""
        path = self.root / manifest.kind / manifest.id
        with atomic_write(path) as directory:
            directory.mkdir()
            yield directory
            created = datetime.now(UTC).isoformat(timespec="milliseconds")
            write_manifest(directory, manifest.replace(created=created))
            if path.exists() and not self.get_cached(manifest):
                remove_path(path)

    def get_latest(self, group: str) -> Latest:
        """`group` is a kind of artifact, or another name that was passed to `set_latest`."""
        try:
            return Latest(*read_json(self.get_latest_path(group)))
        except (FileNotFoundError, ValueError, TypeError):
            return Latest()

    def set_latest(self, group: str, artifact_id: str) -> None:
        write_json(self.get_latest_path(group), [artifact_id, time.time_ns()])

    def _list_directories(self, parent_pattern: str) -> list[Path]:
        paths = self.root.glob(f"{parent_pattern}/*")
        return sorted(path for path in paths if ID_PATTERN.fullmatch(path.name) and path.is_dir())
