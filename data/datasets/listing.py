"""File listing of a directory or zip, without hidden files, workspaces and exports."""

import os
import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from zipfile import ZipInfo

from ..messages import format_names
from ..source import Source, open_zip
from .dataset import Shape
from .names import SPLIT_NAMES, get_base_name

HIDDEN = re.compile(r"(^|/)(\.|__MACOSX(/|$))")
MARKER_FILES = frozenset({"mvpipe-workspace.json", "mvpipe-export.json"})


@dataclass
class Listing:
    root: str
    files: dict[str, Source]  # by path relative to `root`, sorted
    zipped: bool = False
    notes: list[str] = field(default_factory=list)

    def find_metadata_files(self, base_name: str) -> list[str]:
        """Return the CSV or CLA paths named `base_name`, in any letter case, shallowest first."""
        return self._metadata_files.get(base_name, [])

    def make_missing_shape(self, name: str, listed_in: str) -> Shape:
        error = f"{name} is listed in {listed_in} but is missing. Add it, or correct the list."
        return Shape(name, Source(self.root, name, self.zipped), error=error)

    @cached_property
    def _metadata_files(self) -> dict[str, list[str]]:
        paths_by_name: dict[str, list[str]] = {}
        names = (name for name in self.files if name[-4:].lower() in (".csv", ".cla"))
        for name in sorted(names, key=lambda name: name.count("/")):
            paths_by_name.setdefault(get_base_name(name).lower(), []).append(name)
        return paths_by_name


def list_files(path: Path) -> Listing:
    """List `path`: a directory, a zip, or a single file."""
    if (path := path.absolute()).is_dir():
        return _list_directory(str(path.resolve()))
    if path.suffix.lower() == ".zip":
        return _list_zip(str(path.resolve()))
    return Listing(str(path.parent), {_escape_name(path.name): Source(str(path.parent), path.name)})


def _list_directory(root: str) -> Listing:
    """Scan each directory under `root` once, preferring its real name to that of a symlink."""
    names: list[str] = []
    unreadable: list[str] = []
    visited: set[str] = set()
    queue = deque([("", root)])
    while queue:
        prefix, directory = queue.popleft()
        if directory in visited:
            continue
        visited.add(directory)
        try:
            with os.scandir(directory) as scan:
                entries = {entry.name: entry for entry in scan if not HIDDEN.match(entry.name)}
        except OSError as error:
            unreadable.append(f"{_escape_name(prefix or root)} ({error.strerror})")
            continue
        if prefix and not MARKER_FILES.isdisjoint(entries):
            continue
        for name in sorted(entries):
            entry = entries[name]
            if not entry.is_symlink():
                if entry.is_file():
                    names.append(prefix + name)
                elif entry.is_dir():
                    queue.appendleft((f"{prefix}{name}/", entry.path))
            elif not os.path.isdir(entry.path):  # noqa: PTH112  (a Path for each file is slow)
                names.append(prefix + name)  # loading reports a broken symlink
            else:
                target = Path(entry.path).resolve()
                if not any(Path(path).is_relative_to(target) for path in (root, directory)):
                    queue.append((f"{prefix}{name}/", str(target)))
    notes = [f"Skipped unreadable directories: {format_names(unreadable)}."] if unreadable else []
    files = {_escape_name(name): Source(root, name) for name in sorted(names)}
    return Listing(root, files, notes=notes)


def _list_zip(root: str) -> Listing:
    files = {}
    for entry in open_zip(root).infolist():
        name = _decode_entry_name(entry).replace("\\", "/").removeprefix("./").lstrip("/")
        if get_base_name(name) and not HIDDEN.search(name):
            files[name] = Source(root, entry.filename, True)
    prefix = _find_common_prefix(list(files))
    paths = (name.rpartition("/") for name in files)
    excluded = tuple({f"{parent}/" for parent, _, name in paths if name in MARKER_FILES} - {prefix})
    included = (name for name in sorted(files) if not name.startswith(excluded))
    return Listing(root, {name.removeprefix(prefix): files[name] for name in included}, zipped=True)


def _decode_entry_name(entry: ZipInfo) -> str:
    """Return the name of `entry`. macOS and Info-ZIP write UTF-8 without setting the UTF-8 flag."""
    if not (entry.filename.isascii() or entry.flag_bits & 0x800):
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _find_common_prefix(names: list[str]) -> str:
    """Return the top-level directory that contains all `names`, with a trailing slash, if any."""
    top = names[0].partition("/")[0] if names else ""
    is_common = top.lower() not in SPLIT_NAMES and all(name.startswith(f"{top}/") for name in names)
    return f"{top}/" if is_common else ""


def _escape_name(name: str) -> str:
    """Escape the bytes of file name `name` that are not UTF-8, since ids are stored as UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
