"""Searching a collection, and finding its duplicates, for `mvpipe serve`."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ...data.errors import MvpipeError
from ...data.loading import MESH_SUFFIXES
from ...data.store.artifact import Artifact
from ...data.store.manifest import Kind
from ...data.store.workspace import Workspace
from ..browsing.collection import Collection, Filters
from ..browsing.interactive_index import InteractiveIndex
from ..browsing.meshes import Deviation, compare_rows
from ..config import QueryOptions, SearchConfig
from ..inference.duplicates import Duplicates
from ..inference.pictures import FORMATS
from ..progress import ProgressListener, observe_progress
from .search import MAX_TEXT_LENGTH, search

PICTURE_SUFFIXES = {key for key, name in Image.registered_extensions().items() if name in FORMATS}
QUERY_SUFFIXES = MESH_SUFFIXES | PICTURE_SUFFIXES

_search_lock = threading.Lock()  # an index is not thread-safe


class SearchQuery(NamedTuple):
    """Exactly one field is set."""

    text: str = ""
    id: str = ""
    file: Path | None = None  # a mesh or a picture


def search_collection(
    collection: Collection, query: SearchQuery, filters: Filters, k: int
) -> list[dict[str, Any]]:
    """Return at most `k` of the results of `search` that `filters` admit, best first."""
    if query.text:
        source = collection.text_features or require_features(collection)
        config = SearchConfig(text=query.text[:MAX_TEXT_LENGTH], k=k)
    elif query.file and query.file.suffix.lower() in PICTURE_SUFFIXES:
        source, config = require_features(collection), SearchConfig(image=query.file, k=k)
    else:
        source, config = _select_source(collection), SearchConfig([query.file or query.id], k=k)
    mask = collection.select_rows(filters)
    with _search_lock:
        matches = _load_index(source.path, source.kind).search_among(config, mask)
    if matches.error:
        raise MvpipeError(matches.error)
    return [result for result in matches.results if mask[collection.rows[result["id"]]]]


def find_duplicate_groups(
    collection: Collection, on_progress: ProgressListener
) -> list[Duplicates]:
    features, workspace = require_features(collection).id, collection.workspace.root
    with observe_progress(on_progress):
        groups = search(duplicates=True, features=features, workspace=workspace)
    return [group for group in groups if isinstance(group, Duplicates)]


def compare_shapes(collection: Collection, first_id: str, second_id: str) -> Deviation:
    return compare_rows(collection, collection.get_row(first_id), collection.get_row(second_id))


def require_features(collection: Collection) -> Artifact:
    if not collection.features:
        raise MvpipeError("These shapes have no features yet. Run `mvpipe extract`, and reload.")
    return collection.features


def _select_source(collection: Collection) -> Artifact:
    """Choose as `search` does, among the artifacts that hold exactly the collection's shapes."""
    model, prefers_features = collection.model, collection.is_library and collection.features
    if model and not prefers_features and model.metadata.steps[0].id == collection.artifact.id:
        return model
    return require_features(collection)


@lru_cache(maxsize=3)  # meshes, texts and pictures may each use another artifact
def _load_index(path: Path, kind: Kind) -> InteractiveIndex:
    artifact = Artifact.open(path, kind)
    workspace = Workspace.from_artifact(artifact)
    return InteractiveIndex(artifact, QueryOptions(workspace=workspace.root))
