"""The label file of a dataset in a workspace: the dataset's own labels, with edits over them.

`--labels` replaces all of a dataset's labels, so the file has a row for every shape. A row is an
edit if its `label` differs from its `original`. The other cells follow the dataset.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...data.datasets import LabelFile, Shape, open_dataset
from ...data.datasets.download import requires_download
from ...data.datasets.labels import SPREADSHEET_ERRORS
from ...data.datasets.matching import normalise_path
from ...data.datasets.table import parse_table, read_text
from ...data.errors import MvpipeError
from ...data.files import atomic_write, hash_json, read_json, write_json
from ...data.formulas import unescape_formula
from ...data.source import Source
from ...data.store.artifact import Artifact
from ...data.store.locks import create_lock
from ...data.store.workspace import Workspace
from ..inference.geometry_cache import get_dataset_location
from ..tables import format_csv

MAX_LABEL_LENGTH = 200


class Entry(NamedTuple):
    label: str
    split: str
    group: str
    original: str


class Change(NamedTuple):
    id: str
    before: str
    after: str


COLUMNS = ("path", *Entry._fields)


class LabelStore:
    """Threads and processes may share one file: each write starts from its current content."""

    def __init__(self, views: Artifact) -> None:
        self._views, self._workspace = views, Workspace.from_artifact(views)
        self.path = get_label_path(views)
        self._options_path = self.path.with_suffix(".json")
        self._content, self._lock = b"", threading.Lock()
        self._entries: dict[str, Entry] = {}
        self._lines: dict[tuple[str, Entry], str] = {}  # so that a write formats only new rows

    def read_entries(self) -> Mapping[str, Entry]:
        """Return the entries by shape id, or none if there is no file. Do not modify the result."""
        with self._lock:
            if self.path.exists():
                self._load_file()
            elif self._content:
                self._content, self._entries = b"", {}
            return self._entries

    def set_labels(self, labels: Mapping[str, str]) -> list[Change]:
        """Give each shape id its label. An empty label makes the shape unlabelled."""
        labels = {id: normalise_label(label) for id, label in labels.items()}
        with self._edit_entries() as entries:
            changes = [Change(id, entries[id].label, label) for id, label in labels.items()]
            entries |= {id: entries[id]._replace(label=label) for id, label in labels.items()}
        return [change for change in changes if change.before != change.after]

    def undo_changes(self, changes: list[Change]) -> None:
        """Raise MvpipeError, and change nothing, if one of the shapes has been edited since."""
        with self._edit_entries() as entries:
            for id, before, after in changes:
                if id not in entries or entries[id].label != after:
                    raise MvpipeError(f"{id} was edited again elsewhere, so that edit is kept.")
                entries[id] = entries[id]._replace(label=before)

    def refresh_from_dataset(self) -> None:
        """List the dataset again, and write the file with its current shapes and labels."""
        try:
            self.shapes = list_dataset_shapes(self._views, self._get_original_options())
        except MvpipeError:
            if not _find_own_path(self._views):  # the file may lack the dataset's splits and groups
                raise
        self._content = b""
        with self._edit_entries():
            pass

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The dataset's shapes, with their labels before any edit; none if it cannot be listed."""
        with suppress(MvpipeError, OSError):
            return list_dataset_shapes(self._views, self._get_original_options())
        return {}

    def _get_original_options(self) -> dict[str, Any]:
        """Return the `--labels` options of the last render that did not read this file."""
        options = self._views.metadata.labels
        is_own = _find_own_path(self._views) == self.path
        return read_json(self._options_path) if is_own else options

    @contextmanager
    def _edit_entries(self) -> Iterator[dict[str, Entry]]:
        with self._lock, create_lock(self._workspace, "labels"):
            self._load_file()
            entries = dict(self._entries)
            yield entries
            self._lines = {
                item: self._lines.get(item) or _format_line(*item) for item in entries.items()
            }
            # The byte order mark makes Excel decode UTF-8.
            content = f"{','.join(COLUMNS)}\n{''.join(self._lines.values())}".encode("utf-8-sig")
            write_json(self._options_path, self._get_original_options())
            with atomic_write(self.path) as temporary:
                temporary.write_bytes(content)
            self._content, self._entries = content, entries

    def _load_file(self) -> None:
        content = self.path.read_bytes() if self.path.exists() else b""
        if not content or content != self._content:
            stored = _parse_entries(self.path) if content else {}
            self._content, self._entries = content, self._merge_dataset(stored)

    def _merge_dataset(self, stored: dict[str, Entry]) -> dict[str, Entry]:
        """`stored` is keyed by `_get_key`; the result is keyed by shape id."""
        table, entries = self._views.table, {}
        stored_labels = dict(zip(table.ids, table.labels, strict=True))
        for id in stored_labels | self.shapes:
            label = stored_labels.get(id, "")
            entry = stored.pop(_get_key(id), Entry(label, "", "", label))
            if shape := self.shapes.get(id):
                label = shape.label if entry.label == entry.original else entry.label
                split, group = shape.split or entry.split, shape.group or entry.group
                entry = Entry(label, split, group, shape.label)
            entries[id] = entry
        return entries | {path: e for path, e in stored.items() if e.label != e.original}


def get_label_path(artifact: Artifact) -> Path:
    """Return the label file of the dataset of `artifact`. The file may not exist."""
    metadata = artifact.metadata
    name = re.sub(r"\W+", "-", f"{metadata.dataset[:40]}-{hash_json(metadata.source)[:6]}")
    return _find_own_path(artifact) or Workspace.from_artifact(artifact).get_label_path(name)


def list_dataset_shapes(views: Artifact, label_options: Mapping[str, Any]) -> dict[str, Shape]:
    """Return the current shapes of the dataset of `views` by id, without downloading it."""
    if requires_download(source := get_dataset_location(views)[0]):
        raise MvpipeError(f"{source} is not in the cache. Run `mvpipe download {source}`.")
    dataset = open_dataset(source, labels=LabelFile(**label_options))
    return {shape.id: shape for shape in dataset.shapes}


def normalise_label(label: str) -> str:
    """Return `label` as `--labels` would read it."""
    label = " ".join(unicodedata.normalize("NFC", label).replace("\0", "").split())
    if len(label) > MAX_LABEL_LENGTH:
        raise MvpipeError(
            f"The label has {len(label):,} characters. Shorten it to {MAX_LABEL_LENGTH}."
        )
    if label in SPREADSHEET_ERRORS:
        raise MvpipeError(f"A label file reads {label} as an empty cell. Choose another label.")
    return label


def _find_own_path(artifact: Artifact) -> Path | None:
    """Return the workspace's label file that `artifact` was rendered with, even after a move."""
    used = Path(str(artifact.metadata.labels.get("path") or ""))
    path = Workspace.from_artifact(artifact).get_label_path(used.stem)
    return (
        path if used.parts[-2:] == path.parts[-2:] and path.with_suffix(".json").exists() else None
    )


def _parse_entries(path: Path) -> dict[str, Entry]:
    columns, hint = {name: [name] for name in COLUMNS}, "Restore that column, or move the file."
    text = read_text(Source(str(path.parent), path.name))
    table = parse_table(str(path), text, columns, ["path", "label", "original"], hint)
    rows = ([unescape_formula(cell) for cell in cells] for _, cells in table.rows)
    return {_get_key(id): Entry(*cells) for id, *cells in rows if id}


def _get_key(id: str) -> str:
    return normalise_path(unicodedata.normalize("NFC", id))


def _format_line(id: str, entry: Entry) -> str:
    path = f"./{id}" if id[0].isspace() else id  # the reader strips each cell
    return format_csv([{"path": path} | entry._asdict()]).partition("\n")[2]
