"""Resolution of a `--backbone` value to a backbone on disk. Only a cache miss imports torch."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from ..data.errors import MvpipeError
from ..data.files import get_cache_directory, hash_file, hash_json
from .backbone import Backbone
from .download import download_backbone
from .registry import BACKBONES, BackboneConfig

WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
IMPORT_VERSION = 2  # increment when `weights.py` changes what it accepts or records


def resolve_backbone(name: str) -> Backbone:
    """Resolve a registry or timm name, weights file, `ARCHITECTURE:PATH` or backbone directory."""
    if config := BACKBONES.get(name):
        backbone = _load_cached(config.pretrained, partial(download_backbone, name, config))
        return replace(backbone, name=name, stages=config.stages, int8_safe=config.int8_safe)
    path = Path(name).expanduser()
    if name and path.is_dir():
        return Backbone.load(path)
    architecture, colon, weights_path = name.partition(":")
    looks_like_path = len(path.parts) > 1 or path.suffix in WEIGHTS_SUFFIXES
    if path.is_file() or path.drive or (not colon and looks_like_path):
        return _resolve_file(path, None)
    if colon:
        return _resolve_file(Path(weights_path).expanduser(), architecture)
    return replace(_load_imported(name, None), name=name)


def _resolve_file(path: Path, architecture: str | None) -> Backbone:
    if not path.is_file():
        raise MvpipeError(f"The weights file {path} does not exist. Check the path.")
    config = BACKBONES.get(architecture or "")
    if config and config.text_model:
        key = [IMPORT_VERSION, config.text_model, hash_file(path)]
        backbone = _load_cached(key, partial(_import_clip_file, path, config))
    else:
        backbone = _load_imported(config.pretrained if config else architecture, path)
    name = f"{architecture or backbone.architecture}:{path.name}"
    return replace(backbone, name=name, stages=config.stages if config else ())


def _import_clip_file(path: Path, config: BackboneConfig, directory: Path) -> Backbone:
    from .weights import import_clip_file

    return import_clip_file(path, config, directory)


def _load_imported(timm_name: str | None, path: Path | None) -> Backbone:
    """Import the weights file `path`, or else timm's weights for `timm_name`, through the cache."""

    def import_weights(directory: Path) -> Backbone:
        from .weights import import_file, import_pretrained

        if path is None:
            return import_pretrained(timm_name or "", directory)
        return import_file(path, timm_name, directory)

    return _load_cached([IMPORT_VERSION, timm_name, path and hash_file(path)], import_weights)


def _load_cached(key: object, create: Callable[[Path], Backbone]) -> Backbone:
    """Load the backbone cached under `key`. Call `create` if it is missing or corrupt."""
    directory = get_cache_directory() / "backbones" / hash_json(key)
    with suppress(MvpipeError):
        return Backbone.load(directory)
    with FileLock(directory.with_suffix(".lock")):
        with suppress(MvpipeError):
            return Backbone.load(directory)
        return create(directory)
