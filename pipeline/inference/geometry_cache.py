"""The stored measures and relations of meshes, and the datasets that are indexed as libraries."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from ...data.files import get_stat_signature
from ...data.geometry.comparison import Relation
from ...data.store.artifact import Artifact
from ...data.store.manifest import Metadata
from ...data.store.metadata_cache import load_cache, save_cache
from ...data.store.workspace import Workspace

CACHE_FILE = "geometry-1.memo"  # part of the stored format: exported models are opened by it
RELATION_VERSION = 2  # increment with any change to `data.geometry` that changes a relation
LIBRARIES_FILE = "libraries.memo"


class GeometryCache:
    """By row key, for all recipes. An exported model reads its own copy, and writes nothing."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._path = Workspace.from_artifact(artifact).geometry_directory / CACHE_FILE
        self.measures: dict[str, list[float]] = {}
        self.relations: dict[str, Relation] = {}  # by `format_relation_key`
        self._graphs: dict[float, dict[str, dict[str, Relation]]] = {}
        self._signature, self._saved_count = [], 0
        if CACHE_FILE in artifact.manifest.files:
            self._merge_file(artifact.get_file(CACHE_FILE))

    def synchronise(self) -> None:
        """Load what other commands have saved, and save what is new here."""
        self._graphs.clear()
        if not _is_in_workspace(self._artifact):
            return
        is_modified = len(self.measures) + len(self.relations) != self._saved_count
        with suppress(FileNotFoundError):
            if (signature := get_stat_signature(self._path)) != self._signature:
                self._signature = signature
                self._merge_file(self._path)
        if is_modified:
            save_cache(self._path, {"measures": self.measures, "relations": self.relations})
        self._saved_count = len(self.measures) + len(self.relations)

    def infer_relation(self, keys: Sequence[str], tolerance: float) -> Relation | None:
        """For two meshes that cannot be compared, use what any version stored of their copies."""
        if tolerance not in self._graphs:
            self._graphs[tolerance] = self._build_graph(tolerance)
        graph = self._graphs[tolerance]
        copies = [[key, *(k for k, r in graph[key].items() if r == "identical")] for key in keys]
        for first, second in product(*copies):
            if relation := "identical" if first == second else graph[first].get(second):
                return relation
        return None

    def list_identical_pairs(self) -> list[tuple[str, str]]:
        """Return the keys of the meshes that any version verified as one part."""
        graph = self._build_graph(0)
        return [
            (a, b) for a in graph for b, relation in graph[a].items() if relation == "identical"
        ]

    def _build_graph(self, tolerance: float) -> dict[str, dict[str, Relation]]:
        """Map each key to its relations that hold at `tolerance`. A later version prevails."""
        graph = defaultdict(dict)
        for key, relation in sorted(self.relations.copy().items()):
            first, second, length, *_ = key.split()
            if length == f"{tolerance:g}" or (relation == "identical" and length == "0"):
                graph[first][second] = graph[second][first] = relation
        return graph

    def _merge_file(self, path: Path) -> None:
        stored = load_cache(path)
        self.measures |= stored.get("measures", {})
        self.relations |= stored.get("relations", {})


def format_relation_key(keys: Sequence[str], tolerance: float) -> str:
    """The keys of version 1 end at the tolerance."""
    return f"{keys[0]} {keys[1]} {tolerance:g} {RELATION_VERSION}"


def is_library(artifact: Artifact) -> bool:
    """Whether `run --geometry` has indexed the dataset of `artifact`."""
    if not _is_in_workspace(artifact):
        return CACHE_FILE in artifact.manifest.files
    return _get_library_key(artifact) in load_cache(_get_libraries_path(artifact))


def register_library(views: Artifact, current: Metadata) -> None:
    """`current` has the dataset's present path, whereas cached `views` keep their first one."""
    path = _get_libraries_path(views)
    save_cache(path, load_cache(path) | {_get_library_key(views): [current.source, current.labels]})


def get_dataset_location(artifact: Artifact) -> tuple[str, dict[str, Any]]:
    """Return the dataset's source, which is empty for an exported model, and its label file."""
    original = artifact.metadata.source, artifact.metadata.labels
    return load_cache(_get_libraries_path(artifact)).get(_get_library_key(artifact), original)


def export_geometry(artifact: Artifact, directory: Path) -> None:
    """Write the entries of a library's shapes. They hold no path."""
    if is_library(artifact):
        cache, keys = GeometryCache(artifact), set(artifact.table.keys)
        cache.synchronise()
        measures = {key: value for key, value in cache.measures.items() if key in keys}
        relations = {pair: r for pair, r in cache.relations.items() if keys >= {*pair.split()[:2]}}
        save_cache(directory / CACHE_FILE, {"measures": measures, "relations": relations})


def _is_in_workspace(artifact: Artifact) -> bool:
    return bool(artifact.metadata.source) and Workspace.from_artifact(artifact).exists()


def _get_libraries_path(artifact: Artifact) -> Path:
    return Workspace.from_artifact(artifact).geometry_directory / LIBRARIES_FILE


def _get_library_key(artifact: Artifact) -> str:
    return f"{artifact.metadata.recipe.compute_hash()} {artifact.metadata.source}"
