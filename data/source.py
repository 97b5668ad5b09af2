"""A file of a dataset, read directly from its directory or zip archive."""

import errno
import io
import os
import shutil
import stat
import unicodedata
import zipfile
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from .errors import MeshError, MvpipeError
from .files import get_stat_signature

MAX_FILE_BYTES = 4 << 30
MAX_MEMBER_BYTES = 1 << 30
MAX_ARCHIVE_BYTES = 1 << 40
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 128 << 20

_zip_lock = Lock()  # `ZipFile` locks each read, but not the opening and closing of an entry


class Source(NamedTuple):
    root: str  # absolute path of the dataset's directory or zip archive
    name: str  # POSIX path relative to `root`
    zipped: bool = False

    def read_bytes(self) -> bytes:
        """Return the content. Raise FileNotFoundError if missing, and MeshError if unreadable."""
        if self.zipped:
            return self._read_member()
        path = Path(self.root, self.name)
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise MeshError(f"{self.name} is not a regular file. Pass the path of a mesh file.")
        if status.st_size > MAX_FILE_BYTES:
            raise MeshError(
                f"{self.name} is {status.st_size / 2**30:.1f} GiB, over the limit of "
                f"{MAX_FILE_BYTES >> 30} GiB for one file. Simplify the mesh, or remove it."
            )
        return path.read_bytes()

    def get_stat_signature(self) -> list[int]:
        """Return integers that change whenever the content may have changed."""
        if self.zipped:
            member = self._get_member(open_zip(self.root))
            return [member.file_size, member.CRC, *get_stat_signature(self.root)]
        try:
            return get_stat_signature(f"{self.root}{os.sep}{self.name}")
        except FileNotFoundError:
            if resolved := self.resolve_case():  # it may exist in another case
                return get_stat_signature(Path(resolved.root, resolved.name))
            raise

    def resolve_case(self) -> "Source | None":
        """Return the file whose name matches case-insensitively (as on Windows), or None."""
        if self.zipped:
            archive = open_zip(self.root)
            if self.name in archive.NameToInfo:
                return self
            name = _index_archive(archive).get(_fold_case(self.name))
            return self._replace(name=name) if name else None
        path, parts = Path(self.root), []
        for part in self.name.split("/"):
            if not (path / part).exists():
                names = _index_directory(path, *get_stat_signature(path)) if path.is_dir() else {}
                if (part := names.get(_fold_case(part))) is None:
                    return None
            path /= part
            parts.append(part)
        return self._replace(name="/".join(parts)) if path.is_file() else None

    def _get_member(self, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
        try:
            return archive.getinfo(self.name)
        except KeyError:
            raise FileNotFoundError(errno.ENOENT, f"Not in {self.root}", self.name) from None

    def _read_member(self) -> bytes:
        archive = open_zip(self.root)
        member, content = self._get_member(archive), io.BytesIO()
        if violation := get_size_violation(
            member.file_size, member.compress_size, MAX_MEMBER_BYTES
        ):
            raise MeshError(f"{self.name} {violation}. Extract the zip, and pass the directory.")
        try:
            with _zip_lock, archive.open(member) as file:
                shutil.copyfileobj(file, content, 16 << 20)  # one large read doubles the memory
        except Exception as error:  # each decompressor has its own exception types
            if _is_system_error(error):
                raise
            cause = "it is encrypted" if member.flag_bits & 1 else error
            raise MeshError(
                f"{self.name} cannot be extracted from {Path(self.root).name}: {cause}. "
                "Extract the zip with another program, or download it again."
            ) from None
        return content.getvalue()


def get_size_violation(size: int, compressed_size: int, max_size: int) -> str | None:
    """Return why `compressed_size` bytes must not be extracted to `size` bytes, or None."""
    if size > max_size:
        return f"extracts to {size >> 20:,} MiB, over the limit of {max_size >> 20:,} MiB"
    if size > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        limit = f"{MAX_COMPRESSION_RATIO} times its compressed size"
        return f"extracts to {size >> 20:,} MiB, over the limit of {limit}"
    return None


def _is_system_error(error: Exception) -> bool:
    """Tell I/O and memory failures from corrupt data, which can raise OSError, even with EINVAL."""
    is_io_failure = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    return is_io_failure or isinstance(error, MemoryError)


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


@lru_cache(maxsize=16)
def _index_directory(directory: Path, *_signature: int) -> dict[str, str]:
    """Map case-folded names to names. Cached, since every mesh may link to a missing file."""
    return {_fold_case(name): name for name in sorted(path.name for path in directory.iterdir())}


@lru_cache(maxsize=4)
def _index_archive(archive: zipfile.ZipFile) -> dict[str, str]:
    return {_fold_case(name): name for name in archive.namelist()}


def open_zip(path: str) -> zipfile.ZipFile:
    """Return the archive at `path`, cached until it changes: parsing its index is slow."""
    with _zip_lock:
        return _open_zip(path, os.getpid(), *get_stat_signature(path))


@lru_cache(maxsize=4)
def _open_zip(path: str, *_key: int) -> zipfile.ZipFile:
    """`_key` includes the process id: a forked child would share its parent's file offset."""
    try:
        archive = zipfile.ZipFile(path)
    except Exception as error:
        if _is_system_error(error):
            raise
        raise MvpipeError(f"{path} is a damaged zip: {error}. Download it again.") from None
    total_bytes = sum(member.file_size for member in archive.infolist())
    if total_bytes > MAX_ARCHIVE_BYTES:
        archive.close()
        raise MvpipeError(
            f"{path} extracts to {total_bytes >> 30:,} GiB, over the limit of "
            f"{MAX_ARCHIVE_BYTES >> 30:,} GiB for a zip. Extract it, and pass the directory."
        )
    return archive
