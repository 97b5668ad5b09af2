"""Meshes, datasets and the artifact store. NumPy and h5py are imported lazily."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import MeshError, MvpipeError

if TYPE_CHECKING:
    from .loading import load_mesh
    from .mesh import Mesh
    from .store.views import open_views

__all__ = ["Mesh", "MeshError", "MvpipeError", "load_mesh", "open_views"]

_LAZY_MODULES = {"Mesh": ".mesh", "load_mesh": ".loading", "open_views": ".store.views"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
