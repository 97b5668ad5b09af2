"""Load a mesh from a file of any supported format. Format modules are imported lazily."""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from .errors import MeshError, MvpipeError
from .formats.context import ReadContext
from .formats.validation import FormatError
from .mesh import Mesh
from .source import Source

if TYPE_CHECKING:
    import trimesh

# Per suffix: the module that defines `read_mesh`, and the one that defines `resolve_links`.
FORMATS = {
    ".3mf": ("threemf", None),
    ".dae": ("dae", "dae_links"),
    ".glb": ("gltf", "gltf_file"),
    ".gltf": ("gltf", "gltf_file"),
    ".obj": ("obj", "mtl"),
    ".off": ("off", None),
    ".ply": ("ply", "ply_header"),
    ".step": ("step", None),
    ".stl": ("stl", None),
    ".stp": ("step", None),
}
MESH_SUFFIXES = frozenset(FORMATS)
STEP_SUFFIXES = frozenset({".step", ".stp"})
SUFFIXES_WITH_UP = frozenset({".dae", ".glb", ".gltf"})


def require_readers(suffixes: Iterable[str]) -> None:
    """Raise MvpipeError if one of `suffixes` requires a package that is not installed."""
    if any(suffix.lower() in STEP_SUFFIXES for suffix in suffixes) and not find_spec("cascadio"):
        raise MvpipeError(
            "Reading STEP files requires the package cascadio. Run: pip install cascadio"
        )


def load_mesh(path: str | os.PathLike | Source, *, colour: bool = False) -> Mesh:
    """Read the mesh at `path`. Fill `Mesh.paint` if `colour` is true.

    Raise MeshError if the file is missing or invalid, and OSError on an I/O failure.
    """
    name = path.name if isinstance(path, Source) else os.fspath(path)
    context = _create_context(path, colour)
    return _read_and_repair(name, context, lambda: _read_source(context))


def convert_trimesh(mesh: "trimesh.Trimesh", *, colour: bool = False) -> Mesh:
    """Copy the trimesh object `mesh`, with the validation and repairs of `load_mesh`."""
    context = ReadContext(Source("", ""), colour)
    return _read_and_repair(
        "The mesh", context, lambda: _import_format("from_trimesh").convert_mesh(mesh, context)
    )


def find_referenced_files(source: str | os.PathLike | Source, data: bytes) -> list[Source]:
    """Return the files that `data`, the content of `source`, links to, including missing ones."""
    _, link_module = FORMATS.get(_get_suffix(source), (None, None))
    if link_module is None:
        return []
    context = _create_context(source, colour=True)
    with suppress(FormatError), np.errstate(all="ignore"):
        _import_format(link_module).resolve_links(data, context)
    return list(dict.fromkeys(context.link_candidates))


def _import_format(name: str) -> ModuleType:
    return import_module(f".formats.{name}", __package__)


def _get_suffix(path: str | os.PathLike | Source) -> str:
    return PurePath(path.name if isinstance(path, Source) else path).suffix.lower()


def _create_context(path: str | os.PathLike | Source, colour: bool) -> ReadContext:
    """Use a plain path's directory as the dataset root, and allow images in `../textures/`."""
    if isinstance(path, Source):
        return ReadContext(path, colour)
    path = Path(path).absolute()
    return ReadContext(Source(str(path.parent), path.name), colour, image_parent_levels=1)


def _read_source(context: ReadContext) -> Mesh:
    suffix = _get_suffix(context.source)
    require_readers([suffix])
    if suffix not in FORMATS and not Path(*context.source[:2]).is_dir():
        raise FormatError(
            "is not in a supported format", f"Convert it to one of: {' '.join(FORMATS)}."
        )
    try:
        data = context.source.read_bytes()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        raise FormatError("does not exist", "Check the path.") from None
    if not data:
        raise FormatError("is empty")
    if data.startswith(b"version https://git-lfs"):
        raise FormatError("is a Git LFS pointer, not the mesh itself", "Run: git lfs pull")
    return _import_format(FORMATS[suffix][0]).read_mesh(data, context)


def _read_and_repair(name: str, context: ReadContext, read: Callable[[], Mesh]) -> Mesh:
    """Call `read` and repair its result. Raise errors as MeshError with the subject `name`."""
    try:
        with np.errstate(all="ignore"):  # `repair_mesh` reports NaN and overflow
            return _import_format("repair").repair_mesh(read(), context)
    except FormatError as error:
        raise MeshError(f"{name} {error}") from error.__cause__
    except MeshError as error:
        if str(error).startswith(f"{context.source.name} "):
            raise MeshError(name + str(error).removeprefix(context.source.name)) from None
        raise MeshError(f"{name} links to a file that cannot be read: {error}") from None
