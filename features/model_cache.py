"""The cache of models that were converted or quantised for a CPU engine."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from ..data.errors import MvpipeError
from ..data.files import (
    atomic_write,
    get_cache_directory,
    hash_file,
    hash_json,
    read_json,
    remove_path,
    write_json,
)
from .devices import describe_hardware
from .spec import EngineSpec

MODEL_FILE = "model.xml"
REFERENCE_FILE = "reference.xml"  # the fp32 model from which an int8 model was quantised
CHECKSUMS_FILE = "checksums.json"


def get_model_directory(spec: EngineSpec) -> Path:
    """Return the cache entry of `spec`. The key includes the CPU, whose kernels calibrate int8."""
    return (
        get_cache_directory() / spec.engine / hash_json([spec.identity, describe_hardware("cpu")])
    )


def is_prepared(spec: EngineSpec) -> bool:
    """Return whether `open_engine` can open `spec` without a conversion."""
    if spec.engine == "torch":
        return True
    directory = get_model_directory(spec)
    try:
        return read_json(directory / CHECKSUMS_FILE) == _compute_checksums(directory)
    except (OSError, ValueError):
        return False


def require_model_directory(spec: EngineSpec) -> Path:
    """Return the cache entry of `spec`, after verifying it."""
    directory = get_model_directory(spec)
    if not is_prepared(spec):
        raise MvpipeError(
            f"The compiled model of {spec.backbone.name} in {directory} is missing or corrupt. "
            "Run the command again to rebuild it."
        )
    return directory


def populate_cache(spec: EngineSpec, write_models: Callable[[Path], None]) -> None:
    """Call `write_models` with the new cache entry of `spec`, unless another process wrote it."""
    directory = get_model_directory(spec)
    with FileLock(directory.with_suffix(".lock")):
        if not is_prepared(spec):
            remove_path(directory)
            with atomic_write(directory) as temporary:
                temporary.mkdir()
                write_models(temporary)
                write_json(temporary / CHECKSUMS_FILE, _compute_checksums(temporary))


def _compute_checksums(directory: Path) -> dict[str, str]:
    paths = [*directory.glob("model.*"), *directory.glob("reference.*")]
    return {path.name: hash_file(path) for path in paths}
