"""Atomic writes, content hashes and the location of the user's cache."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

PARTIAL_SUFFIX = ".partial"
PARTIAL_PATTERN = re.compile(rf"\.[0-9a-f]{{12}}{re.escape(PARTIAL_SUFFIX)}")
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def get_cache_directory() -> Path:
    """Return the directory of datasets, weights and compiled models that all workspaces share."""
    return Path(os.environ.get("MVPIPE_CACHE") or platformdirs.user_cache_dir("mvpipe")).absolute()


def hash_bytes(data: Any) -> str:
    """`data` is bytes or a contiguous array."""
    return xxhash.xxh3_128_hexdigest(data)


def hash_json(value: Any) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def hash_file(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def get_stat_signature(path: str | Path) -> list[int]:
    """Return size, mtime and ctime. An edit can restore the first two, but not the ctime."""
    status = os.stat(path)  # noqa: PTH116  (a Path for each of 50,000 files is slow)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@contextmanager
def temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`, and remove whatever is at that path on exit."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}"
    try:
        yield path
    finally:
        remove_path(path)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory; on success, sync and rename it to `path`.

    A file replaces an existing file. A directory is discarded if `path` is a non-empty directory.
    """
    with temporary_path(path.parent) as temporary:
        try:
            yield temporary
            for written in [temporary, *temporary.rglob("*")]:
                if written.is_file():
                    with written.open("rb+") as file:
                        os.fsync(file.fileno())
        except OSError as error:
            if error.errno in DISK_FULL_ERRNOS:
                error.filename = str(path)
            raise
        try:
            temporary.replace(path)
        except OSError:
            if not (temporary.is_dir() and path.is_dir()):
                raise


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
