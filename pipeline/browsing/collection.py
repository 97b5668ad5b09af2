"""The shapes of a workspace's latest dataset, with their views, sizes, labels and predictions."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...data.datasets import Shape
from ...data.datasets.names import fold_name, split_suffix
from ...data.errors import MvpipeError
from ...data.store.artifact import Artifact
from ...data.store.manifest import Kind
from ...data.store.outputs import load_outputs
from ...data.store.views import Views
from ...data.store.workspace import Workspace
from ..artifacts.selection import has_text_features
from ..inference.filters import fold_pattern, match_glob, match_lengths
from ..inference.geometry_cache import GeometryCache, is_library
from ..inference.model import TOP_COUNT
from .label_file import Entry, LabelStore, get_label_path, list_dataset_shapes

NUMBER = re.compile("[0-9]+")


@dataclass(frozen=True)
class Filters:
    label: str | None = None  # "" selects unlabelled shapes
    split: str | None = None
    path: str = ""  # a part of the id, or a glob
    min_size: float | None = None  # of the longest dimension
    max_size: float | None = None
    edited: bool = False


class ModelOutput(NamedTuple):
    top: list[tuple[str, float]]  # label and probability, best first
    unsure: bool
    attention: list[float] | None


class Labels(NamedTuple):
    """The state of the label file. Each list has an item for each row."""

    current: list[str]
    originals: list[str]  # before any edit
    counts: Counter[str]
    pending_count: int  # labels that differ from those of the last training


class Collection:
    """A snapshot of the latest artifacts. Only its labels change."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.latest_ids = workspace, get_latest_ids(workspace)
        latest_views = workspace.find_artifact(None, "views")
        self.features = _find_related(latest_views, "features")
        self.model = _find_related(latest_views, "models")
        self.artifact = latest_views
        if self.features and self.features.manifest.upstream != latest_views.id:
            self.artifact = workspace.find_artifact(self.features.manifest.upstream, "views")
        self.has_newer_views = self.artifact.id != latest_views.id
        self.views, self.table = Views(self.artifact), self.artifact.table
        self.rows = {id: row for row, id in enumerate(self.table.ids)}
        self.rows_by_checksum = {checksum: row for row, checksum in enumerate(self.table.checksums)}
        self.has_several_formats = len({split_suffix(id)[1] for id in self.table.ids}) > 1
        self.is_library = is_library(self.artifact)
        self.label_store = LabelStore(self.artifact)
        self._cached_labels: tuple[Mapping[str, Entry], Labels] | None = None

    def get_row(self, id: str) -> int:
        if id not in self.rows:
            raise MvpipeError(f"{self.artifact.metadata.dataset} has no shape {id}. Search for it.")
        return self.rows[id]

    def read_labels(self) -> Labels:
        entries, cached = self.label_store.read_entries(), self._cached_labels
        if not cached or cached[0] is not entries:
            current = originals = self.table.labels
            if entries:
                rows = [entries[id] for id in self.table.ids]
                current, originals = [e.label for e in rows], [e.original for e in rows]
            pending_count = sum(map(str.__ne__, current, self._trained_labels))
            labels = Labels(current, originals, Counter(current), pending_count)
            cached = self._cached_labels = entries, labels
        return cached[1]

    def select_rows(self, filters: Filters) -> np.ndarray:
        """Return a mask of the rows that `filters` admit."""
        labels, mask = self.read_labels(), np.ones(len(self.table), bool)
        if filters.label is not None:
            mask &= [label == filters.label for label in labels.current]
        if filters.split is not None:
            mask &= [split == filters.split for split in self.table.splits]
        if filters.edited:
            mask &= list(map(str.__ne__, labels.current, labels.originals))
        if pattern := fold_pattern(filters.path.strip()):
            ids, is_glob = self._folded_ids, not set(pattern).isdisjoint("*?")
            mask &= match_glob(ids, pattern) if is_glob else [pattern in id for id in ids]
        if filters.min_size is not None or filters.max_size is not None:
            mask &= match_lengths(self._lengths, filters.min_size, filters.max_size)
        return mask

    def get_model_output(self, row: int) -> ModelOutput | None:
        """Return None if there is no model, or if the mesh is newer than the model."""
        if not self.model or (index := self._model_rows.get(self.table.keys[row])) is None:
            return None
        classes, outputs = self.model.manifest.classes, self._model_outputs
        probabilities = outputs["probabilities"][index]
        order = np.argsort(-probabilities, kind="stable")[:TOP_COUNT]
        has_same_views = self.model.metadata.recipe == self.artifact.metadata.recipe
        return ModelOutput(
            [(classes[i], float(probabilities[i])) for i in order],
            bool(outputs["unsure"][index]),
            outputs["attention"][index].tolist()
            if "attention" in outputs and has_same_views
            else None,
        )

    def list_formats(self, row: int) -> list[int]:
        """Return the rows of `x.step` and `x.stl`, given either."""
        return self._rows_by_stem[split_suffix(self.table.ids[row])[0]]

    @cached_property
    def text_features(self) -> Artifact | None:
        """The newest CLIP features of these shapes, which a search by description needs."""
        for artifact in reversed(self.workspace.list_artifacts()[0]):
            if has_text_features(artifact) and artifact.manifest.upstream == self.artifact.id:
                return artifact
        return None

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The dataset's files by id, even if its original label file is gone."""
        with suppress(MvpipeError, OSError):
            return self.label_store.shapes or list_dataset_shapes(self.artifact, {})
        return {}

    @cached_property
    def dimensions(self) -> Sequence[Sequence[float]]:
        """In a library, the oriented dimensions in mm. Otherwise those along the file's axes."""
        cache = GeometryCache(self.artifact)
        if self.is_library:
            cache.synchronise()
        pairs = zip(self.table.keys, self.table.dimensions, strict=True)
        return [cache.measures.get(key, sides)[:3] for key, sides in pairs]

    @cached_property
    def sorted_rows(self) -> np.ndarray:
        """The rows in the order of their ids, with numbers by value: M6x20 precedes M6x100."""
        keys = [NUMBER.sub(lambda match: match[0].zfill(12), id) for id in self._folded_ids]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.array([max(sides, default=np.nan) for sides in self.dimensions])

    @cached_property
    def _folded_ids(self) -> list[str]:
        return list(map(fold_name, self.table.ids))

    @cached_property
    def _rows_by_stem(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, id in enumerate(self.table.ids):
            rows[split_suffix(id)[0]].append(row)
        return rows

    @cached_property
    def _trained_labels(self) -> list[str]:
        table = (self.model or self.artifact).table
        labels = dict(zip(table.ids, table.labels, strict=True)) if self.model else {}
        return [labels.get(id, "") for id in self.table.ids]

    @cached_property
    def _model_rows(self) -> dict[str, int]:
        return {key: row for row, key in enumerate(self.model.table.keys if self.model else ())}

    @cached_property
    def _model_outputs(self) -> dict[str, np.ndarray]:
        outputs = load_outputs(self.model) if self.model else {}
        return {name: array for name, array in outputs.items() if name != "descriptors"}


def get_latest_ids(workspace: Workspace) -> list[str]:
    return [workspace.get_latest(kind).id for kind in ("views", "features", "models")]


def _find_related(views: Artifact, kind: Kind) -> Artifact | None:
    """Return the latest artifact of `kind`, if it is of the same dataset as `views`."""
    with suppress(MvpipeError):
        artifact = Workspace.from_artifact(views).find_artifact(None, kind)
        if get_label_path(artifact) == get_label_path(views):
            return artifact
    return None
