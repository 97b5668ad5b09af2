"""A shard: an immutable HDF5 file with one row for each of a few shapes, named by its checksum."""

import io
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
from isal import isal_zlib

from ..files import atomic_write, hash_bytes

InflateError = cast(type[Exception], isal_zlib.error)
READ_ERRORS = (OSError, LookupError, ArithmeticError, RuntimeError, TypeError, ValueError)


class Row(NamedTuple):
    """One shape's array, encoded for storage, or the error that explains why it has none."""

    key: str
    metadata: dict[str, Any]  # "checksum" and what the stage adds; or only "error"
    chunk: bytes = b""
    shape: tuple[int, ...] = ()
    dtype: str = ""

    @classmethod
    def from_array(cls, key: str, array: np.ndarray, **metadata: Any) -> Self:
        array = np.ascontiguousarray(array)
        compress = _is_compressed(array.dtype)
        chunk = isal_zlib.compress(array.data, 1) if compress else array.tobytes()
        metadata = {"checksum": hash_bytes(array), **metadata}
        return cls(key, metadata, chunk, array.shape, array.dtype.str)


def open_hdf5(file: Any, mode: str = "r") -> Any:
    import h5py  # cached stages do not need it

    return h5py.File(file, mode, locking=False)


def write_shard(directory: Path, rows: Sequence[Row]) -> Path:
    """Build the file in memory, since HDF5 does not recover from a write to a full disk."""
    rows = sorted(rows, key=lambda row: not row.chunk)  # errors last: they have no array
    array_rows = [row for row in rows if row.chunk]
    buffer = io.BytesIO()
    with open_hdf5(buffer, "w") as file:
        file["records"] = np.bytes_(json.dumps([[row.key, row.metadata] for row in rows]))
        if array_rows:
            shape, dtype = array_rows[0].shape, np.dtype(array_rows[0].dtype)
            layout = {"chunks": (1, *shape), "compression": "gzip" * _is_compressed(dtype) or None}
            dataset = file.create_dataset("rows", (len(array_rows), *shape), dtype, **layout)
            for index, row in enumerate(array_rows):
                dataset.id.write_direct_chunk((index, *[0] * len(shape)), row.chunk)
    data = buffer.getvalue()
    path = directory / f"{hash_bytes(data)}.h5"
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)
    return path


def read_records(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return the key and the metadata of each row."""
    with open_hdf5(path) as file:
        return json.loads(np.asarray(file["records"]).item())


def read_row(path: Path, index: int, checksum: str) -> np.ndarray | None:
    """Return the array of row `index`, read-only, or None if it does not match `checksum`."""
    try:
        status = path.stat()
        extents, shape, dtype = _read_layout(path, status.st_ino, status.st_ctime_ns)
        offset, length = extents[index]
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(min(length, status.st_size))
        if _is_compressed(dtype):
            data = isal_zlib.decompress(data, bufsize=min(int(np.prod(shape)), 1 << 26))
        array = np.frombuffer(data, dtype).reshape(shape)
    except (*READ_ERRORS, InflateError):
        return None
    return array if dtype.isnative and hash_bytes(data) == checksum else None


@lru_cache(maxsize=4096)
def _read_layout(path: Path, *_cache_key: int) -> tuple[np.ndarray, tuple[int, ...], np.dtype]:
    """Return each row's offset and length, so that rows are read without HDF5's global lock."""
    with open_hdf5(path) as file:
        dataset = file["rows"]
        chunks = map(dataset.id.get_chunk_info, range(len(dataset)))
        extents = np.array([(chunk.byte_offset, chunk.size) for chunk in chunks], np.int64)
        return extents, dataset.shape[1:], dataset.dtype


def _is_compressed(dtype: np.dtype) -> bool:
    """Views compress to a tenth of their size; features hardly compress."""
    return dtype == np.uint8
