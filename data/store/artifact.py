"""An artifact: a stage's result, stored as an immutable directory with a manifest."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..errors import MvpipeError
from ..files import hash_file, hash_json, read_json, write_json
from .manifest import STAGE_BY_KIND, Kind, Manifest, Metadata

if TYPE_CHECKING:
    from .table import ShapeTable

FORMAT = 2
MANIFEST_FILE = "manifest.json"


class DamagedError(MvpipeError):
    """A stored file is missing, or does not match its checksum."""

    @classmethod
    def from_path(cls, path: Path, kind: str) -> Self:
        state = "damaged" if path.exists() else "missing"
        stage = next(stage for key, stage in STAGE_BY_KIND.items() if key == kind)
        return cls(f"{path} is {state}. Run `mvpipe {stage}` again to rebuild it.")


@dataclass(frozen=True)
class Artifact:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path, kind: Kind) -> Self:
        try:
            stored = read_json(path / MANIFEST_FILE)
            check_format(stored["format"], path)
            if stored.pop("checksum") == hash_json(stored):
                return cls(path, Manifest.model_validate(stored))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass
        raise DamagedError.from_path(path / MANIFEST_FILE, kind)

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def kind(self) -> Kind:
        return self.manifest.kind

    @property
    def metadata(self) -> Metadata:
        return self.manifest.metadata

    @cached_property
    def table(self) -> "ShapeTable":
        from .table import TABLE_FILE, ShapeTable

        return ShapeTable(**read_json(self.get_file(TABLE_FILE)))

    def get_file(self, name: str) -> Path:
        """Return the path of the file `name`, after verifying its checksum."""
        path = self.path / name
        if not path.is_file() or hash_file(path) != self.manifest.files[name]:
            raise DamagedError.from_path(path, self.kind)
        return path

    def verify_files(self) -> None:
        for name in self.manifest.files:
            self.get_file(name)


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest`, with a checksum of each file in `directory` and one of itself."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    files = {path.relative_to(directory).as_posix(): hash_file(path) for path in paths}
    files.pop(MANIFEST_FILE, None)
    manifest = manifest.replace(files=files, digest=manifest.digest or hash_json(files))
    stored = manifest.to_json() | {"format": FORMAT}
    write_json(directory / MANIFEST_FILE, stored | {"checksum": hash_json(stored)}, indent=1)


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise MvpipeError(
            f"{path} has format {version}, which is newer than this mvpipe (format {FORMAT}). "
            "Upgrade mvpipe to open it."
        )
