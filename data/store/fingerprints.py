"""Content hashes of shapes, which cover every file that a shape references."""

import errno
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from ..datasets.dataset import Shape
from ..errors import MeshError
from ..files import hash_bytes, hash_json
from ..loading import find_referenced_files
from ..source import Source
from .metadata_cache import is_signature_reliable, load_cache, save_cache

# These errors repeat for as long as the file's stat signature is unchanged.
PERMANENT_ERRNOS = {
    *(errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EPERM)
}
type ReadError = MeshError | OSError | MemoryError


class Fingerprint(NamedTuple):
    hash: str
    signatures: dict[str, list[int]]  # of each file when it was hashed; empty if it was missing
    reliable: bool  # whether any later edit must change a signature

    def is_current(self, source: Source) -> bool:
        """Whether the files, of which `source` is one, still have their stat signatures."""
        return all(
            _get_signature(source._replace(name=name)) == signature
            for name, signature in self.signatures.items()
        )


def compute_fingerprint(shape: Shape) -> Fingerprint:
    """Raise a ReadError if the shape's file is unreadable, or a referenced one temporarily so."""
    start_time = time.time_ns()
    signatures = {shape.source.name: _get_signature(shape.source)}
    data = shape.source.read_bytes()
    hashes = [hash_bytes(data)]
    for other in shape.images[1:] if shape.images else find_referenced_files(shape.source, data):
        signatures[other.name] = _get_signature(other)
        try:
            hashes.append(hash_bytes(other.read_bytes()))
        except (MeshError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in PERMANENT_ERRNOS:
                raise
            hashes.append("")  # the mesh reader decides whether the file is required
    reliable = all(is_signature_reliable(value, start_time) for value in signatures.values())
    return Fingerprint(hash_json(hashes), signatures, reliable)


def compute_fingerprints(
    shapes: Sequence[Shape], cache_path: Path, on_progress: Callable[[int], object]
) -> list[Fingerprint | ReadError]:
    """Return each shape's fingerprint, reading only the files whose stat signatures changed."""
    cache = load_cache(cache_path)

    def get_cached(shape: Shape) -> Fingerprint | None:
        if shape.id not in cache:
            return None
        cached = Fingerprint(*cache[shape.id])
        names = [source.name for source in shape.images or [shape.source]]
        cached_names = list(cached.signatures)[: None if shape.images else 1]
        return cached if names == cached_names and cached.is_current(shape.source) else None

    def try_compute(shape: Shape) -> Fingerprint | ReadError:
        try:
            return compute_fingerprint(shape)
        except (MeshError, OSError, MemoryError) as error:
            return error.with_traceback(None)
        finally:
            on_progress(1)

    cached = [get_cached(shape) for shape in shapes]
    changed = [shape for shape, hit in zip(shapes, cached, strict=True) if hit is None]
    with ThreadPoolExecutor(4) as pool:  # reading and hashing release the GIL
        batches = pool.map(lambda batch: list(map(try_compute, batch)), batched(changed, 16))
        computed = (result for batch in batches for result in batch)
        results = [hit or next(computed) for hit in cached]
    if changed:
        pairs = zip(shapes, results, strict=True)
        reliable = {s.id: r for s, r in pairs if isinstance(r, Fingerprint) and r.reliable}
        save_cache(cache_path, reliable)
    return results


def _get_signature(source: Source) -> list[int]:
    try:
        return source.get_stat_signature()
    except OSError:
        return []
