"""Named datasets: each is downloaded once into the cache, and read from its zip."""

import hashlib
import logging
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import MvpipeError, make_choice_error
from ..files import atomic_write, get_cache_directory, get_stat_signature, read_json, write_json

type ProgressCallback = Callable[[int, int], None]  # (received bytes, total bytes)

MODELNET_LICENCE = "ModelNet (Wu et al., 2015) is for academic research only."


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str


KNOWN_DATASETS = {
    "ModelNet10": Archive(
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        473_402_300,
        "9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",
    ),
    "ModelNet40": Archive(
        "https://modelnet.cs.princeton.edu/ModelNet40.zip",
        2_039_180_837,
        "42dc3e656932e387f554e25a4eb2cc0e1a1bd3ab54606e2a9eae444c60e536ac",
    ),
}


def find_known_dataset(name: str) -> str | None:
    """Return the key of `KNOWN_DATASETS` that equals `name` case-insensitively, or None."""
    return next((key for key in KNOWN_DATASETS if key.lower() == name.lower()), None)


def requires_download(name: str) -> bool:
    """Whether `name` is a known dataset that the cache does not have."""
    canonical_name = find_known_dataset(name)
    return bool(canonical_name and not _get_archive_path(canonical_name).exists())


def download_dataset(name: str, progress: ProgressCallback | None = None) -> Path:
    """Return the path of the zip of dataset `name`, downloading it unless the cache has one."""
    if not (canonical_name := find_known_dataset(name)):
        raise make_choice_error("dataset", name, KNOWN_DATASETS)
    archive = KNOWN_DATASETS[canonical_name]
    path = _get_archive_path(canonical_name)
    if not path.exists():
        _download_archive(archive, path, progress)
        _cache_checksum(path, archive.sha256)
    elif not zipfile.is_zipfile(path):
        raise MvpipeError(
            f"{path} is not a valid zip. Delete it to download {canonical_name} again, "
            f"or replace it with {archive.url}."
        )
    return path


def fetch_known_dataset(name: str, progress: ProgressCallback | None) -> tuple[Path, list[str]]:
    """Return the zip of dataset `name`, with notes on its licence and on a checksum mismatch."""
    path, notes = download_dataset(name, progress), [MODELNET_LICENCE]
    if _get_checksum(path) != KNOWN_DATASETS[name].sha256:
        notes.append(f"{path} differs from the published {name}. Delete it to download again.")
    return path, notes


def _get_archive_path(name: str) -> Path:
    return get_cache_directory() / "datasets" / f"{name}.zip"


def _get_checksum(path: Path) -> str:
    """Return the SHA-256 of `path`, from the cache if its stat signature is unchanged."""
    with suppress(OSError, ValueError, KeyError):
        record = read_json(path.with_suffix(".json"))
        if record["stamp"] == get_stat_signature(path):
            return record["sha256"]
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    _cache_checksum(path, sha256)
    return sha256


def _cache_checksum(path: Path, sha256: str) -> None:
    with suppress(OSError):  # a shared cache may be read-only
        write_json(path.with_suffix(".json"), {"stamp": get_stat_signature(path), "sha256": sha256})


def _download_archive(archive: Archive, path: Path, progress: ProgressCallback | None) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    url, size, sha256 = archive
    progress_bar: Any = _ProgressAdapter(progress, size) if progress else False
    downloader: Any = pooch.HTTPDownloader(progressbar=progress_bar, chunk_size=1 << 20, timeout=30)
    hint = f"Download {url} manually and save it as {path}."
    try:
        with atomic_write(path) as temporary:
            pooch.retrieve(url, sha256, temporary.name, path.parent, downloader=downloader)
    except ValueError as error:
        raise MvpipeError(f"The download of {path.stem} failed its checksum. {hint}") from error
    except OSError as error:  # includes the exceptions of requests
        cause = error.strerror or "the connection failed"
        if (response := getattr(error, "response", None)) is not None:
            cause = f"HTTP {response.status_code}"
        raise MvpipeError(f"Cannot download {path.stem}: {cause}. {hint}") from error


@dataclass
class _ProgressAdapter:
    """Pooch's progress bar interface. Pooch sets `total` to 0 if there is no Content-Length."""

    callback: ProgressCallback
    expected_bytes: int
    total: int = 0
    received_bytes: int = 0

    def update(self, byte_count: int) -> None:
        total = self.total or self.expected_bytes
        self.received_bytes = min(self.received_bytes + byte_count, total)
        self.callback(self.received_bytes, total)

    def reset(self) -> None:
        self.received_bytes = 0

    def close(self) -> None:
        self.update(self.total or self.expected_bytes)
