"""Creating the files and directories that a user names, without overwriting unless forced."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ...data.errors import MvpipeError
from ...data.files import atomic_write, read_json, write_json
from ..config import PathLike

EXPORT_LIST_FILE = "mvpipe-export.json"


@contextmanager
def create_file(path: PathLike, force: bool) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` on success."""
    path = Path(path).expanduser().absolute()
    if path.exists() and not path.is_file():
        raise MvpipeError(f"{path} is a directory or a device. Give the name of a file.")
    if os.path.lexists(path) and not force:
        raise MvpipeError(f"{path} exists. Choose another name, or add --force.")
    with atomic_write(path) as temporary:
        yield temporary


@contextmanager
def create_directory(path: Path, force: bool) -> Iterator[Path]:
    """With `force`, remove an earlier export's files, and overwrite files of the same name."""
    if path.is_file():
        raise MvpipeError(f"{path} is a file. Give the name of a directory.")
    if path.exists() and any(path.iterdir()) and not force:
        raise MvpipeError(f"{path} is not empty. Choose another directory, or add --force.")
    path.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path, prefix=".") as temporary:
        yield Path(temporary)
        _remove_export(path)
        names = _list_files(Path(temporary))
        write_json(path / EXPORT_LIST_FILE, names)
        for name in names:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            Path(temporary, name).replace(path / name)


def _remove_export(directory: Path) -> None:
    """Remove the files that an earlier export listed, and the directories that become empty."""
    try:
        names = set(read_json(directory / EXPORT_LIST_FILE)).intersection(_list_files(directory))
    except (FileNotFoundError, ValueError, TypeError):
        return
    for name in names:
        (directory / name).unlink()
    for parent in sorted({p for name in names for p in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (directory / parent).rmdir()


def _list_files(directory: Path) -> list[str]:
    return sorted(p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file())
