"""The index of all rows of one recipe, by key. Both views and features are cached as rows."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..files import get_stat_signature, hash_file
from .artifact import DamagedError
from .metadata_cache import is_signature_reliable, load_cache, save_cache
from .shards import read_records, read_row

SHARD_PATTERN = re.compile(r"[0-9a-f]{32}\.h5")
INDEX_FILE = "index.memo"


class RowEntry(NamedTuple):
    shard: Path
    position: int
    metadata: dict[str, Any]

    def read_array(self) -> np.ndarray:
        """The result is read-only."""
        array = read_row(self.shard, self.position, self.metadata["checksum"])
        if array is None:
            raise report_damaged_shard(self.shard)
        return array


class RowIndex:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.entries: dict[str, RowEntry] = {}
        self.damaged_shards: list[Path] = []
        cache, new_cache = load_cache(directory / INDEX_FILE), {}
        start_time = time.time_ns()
        for shard in list_shards(directory):
            cached_signature, records = cache.get(shard.name, (None, []))
            with suppress(FileNotFoundError):  # another command has just removed the shard
                if (signature := get_stat_signature(shard)) != cached_signature:
                    if not is_shard_intact(shard):
                        self.damaged_shards.append(shard)
                        continue
                    records = read_records(shard)
                self.entries |= _create_entries(shard, records)
                if is_signature_reliable(signature, start_time):
                    new_cache[shard.name] = [signature, records]
        if new_cache != cache:
            save_cache(directory / INDEX_FILE, new_cache)

    def add_entries(self, entries: dict[str, RowEntry]) -> None:
        """Index newly written rows, and remove the damaged shards that they replace."""
        self.entries |= entries
        while self.damaged_shards:
            with suppress(FileNotFoundError):
                if not is_shard_intact(shard := self.damaged_shards.pop()):
                    shard.unlink()


def read_entries(shard: Path) -> dict[str, RowEntry]:
    return _create_entries(shard, read_records(shard))


def report_damaged_shard(shard: Path) -> DamagedError:
    """Clear the index cache, since damage can leave a file's stat signature unchanged."""
    save_cache(shard.with_name(INDEX_FILE), {})
    return DamagedError.from_path(shard, shard.parents[1].name)


def list_shards(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.h5") if SHARD_PATTERN.fullmatch(path.name))


def is_shard_intact(shard: Path) -> bool:
    return hash_file(shard) == shard.stem


def _create_entries(shard: Path, records: list[tuple[str, dict[str, Any]]]) -> dict[str, RowEntry]:
    return {key: RowEntry(shard, index, metadata) for index, (key, metadata) in enumerate(records)}
