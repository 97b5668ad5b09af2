"""Resolve a head's name to a built-in class, or to a class in a user's file or package."""

import importlib
import importlib.util
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from ..data.errors import MvpipeError, make_choice_error
from ..data.files import hash_bytes, hash_json

if TYPE_CHECKING:
    from .head import Head

HEADS = {
    "maxpool": "pooling:MaxPool",
    "meanpool": "pooling:MeanPool",
    "3dviewgraph": "viewgraph:ViewGraph",
    "hrge": "hrge:HRGE",
    "viewgcn": "viewgcn:ViewGCN",
    "transformer": "transformer:Transformer",
}
PACKAGE_DIRECTORY = Path(__file__).parent
SCORING_FILES = ("metrics.py", "retrieval.py", "shrec.py")  # no effect on trained weights

_import_lock = threading.RLock()
_package_hashes: dict[str, str] = {}  # the hash of each user package at its last import


class HeadSource(NamedTuple):
    code: bytes  # of the module that defines the head
    package: str  # the anchor of the module's relative imports


def hash_head_code(name: str) -> str:
    """Hash all the code that determines the result of training head `name`, without running it."""
    location, class_name = _locate_head(name)
    files = [path for path in PACKAGE_DIRECTORY.glob("*.py") if path.name not in SCORING_FILES]
    head_files = [location, "layers", "cameras"] if name in HEADS else ["*"]
    files += [path for stem in head_files for path in PACKAGE_DIRECTORY.glob(f"heads/{stem}.py")]
    if location.endswith(".py"):
        files, location = [*files, Path(location)], ""  # independent of the file's path
    elif name not in HEADS:
        files += _list_package_files(location)
    return hash_json([location, class_name, _hash_files(files)])


def load_head(name: str) -> "type[Head]":
    location, class_name = _locate_head(name)
    if name in HEADS:
        return getattr(importlib.import_module(f".heads.{location}", __package__), class_name)
    if location.endswith(".py"):
        return load_head_from_file(Path(location), class_name)

    package, digest = location.partition(".")[0], _hash_files(_list_package_files(location))
    with _import_lock:
        if package != "mvpipe" and _package_hashes.get(package) != digest:
            for stale in [key for key in list(sys.modules) if key.partition(".")[0] == package]:
                del sys.modules[stale]
            importlib.invalidate_caches()
            _package_hashes[package] = digest
        try:
            module = importlib.import_module(location)
        except Exception as error:
            raise MvpipeError(f"Importing {location} raised {error!r}. Fix the module.") from error
    return _select_head_class(module, class_name, location)


def load_head_from_file(path: Path, class_name: str, package: str = "") -> "type[Head]":
    """Execute the current contents of `path`; `import` could use a cached module or bytecode."""
    code = path.read_bytes()
    module = ModuleType(f"mvpipe_head_{hash_bytes(code)}")
    vars(module).update(__file__=str(path), __package__=package, __source__=code)
    sys.modules[module.__name__] = module
    try:
        exec(compile(code, path, "exec"), vars(module))
    except Exception as error:
        raise MvpipeError(f"Executing {path} raised {error!r}. Fix the file.") from error
    return _select_head_class(module, class_name, str(path))


def get_head_source(head_class: "type[Head]") -> HeadSource:
    namespace = vars(sys.modules[head_class.__module__])
    code = namespace.get("__source__") or Path(namespace["__file__"]).read_bytes()
    return HeadSource(code, namespace["__package__"] or "")


def _locate_head(name: str) -> tuple[str, str]:
    """Return the file or module, and the class name, which is empty if `name` omits it."""
    location, colon, class_name = HEADS.get(name, name).rpartition(":")
    if name.endswith(".py"):
        location, class_name = name, ""
    elif not colon:
        from importlib.metadata import entry_points

        plugins = entry_points(group="mvpipe.heads")
        if name not in plugins.names:
            raise make_choice_error("head", name, [*HEADS, *sorted(plugins.names), "FILE.py:Class"])
        location, class_name = plugins[name].module, plugins[name].attr or ""
    if location.endswith(".py") and not Path(location).is_file():
        raise MvpipeError(f"The head file {location} does not exist. Check the path.")
    return location, class_name


def _list_package_files(module_name: str) -> list[Path]:
    """List the source files of the top-level package, since the head may import any of them."""
    package = module_name.partition(".")[0]
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None:
        raise MvpipeError(
            f"The head module {module_name!r} is not installed. Install it, or pass FILE.py:Class."
        )
    if spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec.origin and spec.has_location else []
    return [path for root in spec.submodule_search_locations for path in Path(root).rglob("*.py")]


def _hash_files(paths: list[Path]) -> str:
    return hash_json(sorted(hash_bytes(path.read_bytes()) for path in paths))


def _select_head_class(module: ModuleType, class_name: str, location: str) -> "type[Head]":
    from .head import Head

    heads = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Head) and value is not Head
    }
    defined = [key for key, value in heads.items() if value.__module__ == module.__name__]
    if not heads or not (class_name or defined):
        raise MvpipeError(f"{location} defines no head. Subclass mvpipe.models.head.Head in it.")
    if not class_name and len(defined) > 1:
        raise MvpipeError(
            f"{location} defines the heads {', '.join(defined)}. Name one: {location}:{defined[0]}."
        )
    if class_name and class_name not in heads:
        raise make_choice_error(f"head in {location}", class_name, heads)
    return heads[class_name or defined[0]]
