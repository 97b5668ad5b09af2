"""JSON caches of metadata that is slow to compute, such as the content hashes of files."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..files import atomic_write, hash_bytes

# Timestamps can be this coarse, and a second edit within one tick leaves the same stat signature.
TIMESTAMP_RESOLUTION_NS = 2_000_000_000


def is_signature_reliable(signature: list[int], now: int) -> bool:
    """Whether any edit after `now` must change `signature`, which ends in an mtime and a ctime."""
    return all(abs(now - timestamp) > TIMESTAMP_RESOLUTION_NS for timestamp in signature[-2:])


def load_cache(path: Path) -> dict[str, Any]:
    """Return an empty cache if the file is missing or damaged."""
    with suppress(FileNotFoundError):
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum == hash_bytes(body).encode():
            return json.loads(body)
    return {}


def save_cache(path: Path, cache: dict[str, Any]) -> None:
    """Ignore write errors, so that a read-only workspace can still be read."""
    body = json.dumps(cache).encode()
    with suppress(OSError), atomic_write(path) as temporary:
        temporary.write_bytes(hash_bytes(body).encode() + b"\n" + body)
