"""File locks: commands share a workspace with each other, but not with one that deletes from it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import MvpipeError
from ..files import remove_path
from .workspace import Workspace


def create_lock(workspace: Workspace, name: str) -> FileLock:
    """The operating system releases the lock when its process exits, for any reason."""
    return FileLock(workspace.locks_directory / f"{name}.lock")


@contextmanager
def shared_access(workspace: Workspace) -> Iterator[Path]:
    """Yield a new directory that exists only while the caller holds this access."""
    lock = create_lock(workspace, f"running-{uuid.uuid4().hex}")
    with create_lock(workspace, "gate"):
        lock.acquire()
    path = Path(lock.lock_file)
    try:
        path.with_suffix("").mkdir()
        yield path.with_suffix("")
    finally:
        lock.release()
        _remove_lock(path)


@contextmanager
def exclusive_access(workspace: Workspace) -> Iterator[None]:
    with create_lock(workspace, "gate"):
        for path in workspace.locks_directory.glob("running-*.lock"):
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                message = f"A stage is running in {workspace.root}. Wait for it to finish."
                raise MvpipeError(message) from None
            _remove_lock(path)
        yield


def _remove_lock(path: Path) -> None:
    remove_path(path.with_suffix(""))
    remove_path(path)
