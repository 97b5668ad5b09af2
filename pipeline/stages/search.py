"""`mvpipe search`."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ...data.errors import MvpipeError
from ...data.messages import format_count
from ...data.store.artifact import Artifact
from ...data.store.manifest import Kind
from ...data.store.workspace import Workspace
from ..artifacts.selection import find_text_features, select_artifact, select_descriptor_source
from ..config import QueryOptions, SearchConfig
from ..inference.catalogue import open_catalogue
from ..inference.duplicates import Duplicates, find_duplicates
from ..inference.geometry_cache import is_library
from ..inference.index import Matches, SearchIndex
from ..inference.queries import list_arguments
from ..options import stage
from ..progress import logger
from ..reporting.output_files import create_file
from ..reporting.search_pages import build_duplicates_page, build_matches_page
from ..reporting.thumbnails import select_thumbnail_view, try_open_views
from ..results import require_success

MAX_TEXT_LENGTH = 1000


@stage(SearchConfig)
def search(config: SearchConfig) -> list[Matches] | list[Duplicates]:
    config = replace(config, queries=list_arguments(config.queries))
    has_text, has_image = config.text is not None, config.image is not None
    if bool(config.queries) + has_text + has_image + config.duplicates != 1:
        raise MvpipeError(
            "Give a mesh or a shape id to search for, or else --duplicates, --text or --image."
        )
    if config.text is not None and not any(map(str.isalnum, config.text)):
        raise MvpipeError(f"--text {config.text!r} has no letter or digit. Give a word or a name.")
    if config.text is not None and len(config.text) > MAX_TEXT_LENGTH:
        raise MvpipeError(f"--text has more than {MAX_TEXT_LENGTH:,} characters. Shorten it.")
    if (has_text or has_image) and config.size_weight:
        raise MvpipeError("A text or a picture has no size to compare. Omit --size-weight.")
    if has_image and config.model is not None:
        raise MvpipeError("--image compares the features of single views. Omit --model.")
    if config.duplicates and config.size_weight is not None:
        raise MvpipeError("--duplicates does not rank its results. Omit --size-weight.")
    if config.min_size and config.max_size and config.min_size > config.max_size:
        sizes = f"--min-size {config.min_size:g} exceeds --max-size {config.max_size:g}"
        raise MvpipeError(f"{sizes}. Swap them.")
    with create_file(config.html, config.force) if config.html else nullcontext() as page:
        if config.duplicates:
            results = _search_duplicates(config, page)
        else:
            results = _search_nearest(config, page)
    if config.html:
        logger.info(f"Wrote {config.html}")
    failure_count = sum(isinstance(result, Matches) and bool(result.error) for result in results)
    require_success(results, failure_count, len(results), strict=False)
    return results


def _search_duplicates(config: SearchConfig, page: Path | None) -> list[Duplicates]:
    if config.model is not None:
        raise MvpipeError("--duplicates needs no model. Leave out --model.")
    artifact = select_artifact(Workspace.open(config.workspace), "features", config.features)
    with open_catalogue(artifact, config.timeout) as catalogue:
        groups = find_duplicates(artifact, catalogue, config)
    spanning_count = sum(group.spans_splits for group in groups)
    ending = f"; {spanning_count:,} in both train and test." if spanning_count else "."
    counts = format_count(len(groups), "group"), format_count(len(artifact.table), "shape")
    logger.info(f"{counts[0]} of duplicates among {counts[1]}{ending}")
    if page:
        views = try_open_views(artifact, config.workspace)
        page.write_bytes(build_duplicates_page(artifact, views, groups))
    return groups


def _search_nearest(config: SearchConfig, page: Path | None) -> list[Matches]:
    artifact = _select_source(config)
    options = config.convert_to(QueryOptions, model=None)
    index = _load_index(artifact.path, artifact.kind, artifact.manifest.digest, options)
    view = select_thumbnail_view(artifact) if page else None
    results = index.search(config, view)
    if page:
        views = try_open_views(artifact, config.workspace)
        page.write_bytes(build_matches_page(artifact, views, results, config.text is not None))
    return [matches for matches, _ in results]


def _select_source(config: SearchConfig) -> Artifact:
    """In a library, default to the features: a model blurs the differences within a class."""
    if config.image is not None:
        return select_artifact(Workspace.open(config.workspace), "features", config.features)
    if config.model is None and config.features is None:
        workspace = Workspace.open(config.workspace)
        if config.text is not None and (features := find_text_features(workspace)):
            return features
        with suppress(MvpipeError):  # there are no features, or they are stale
            if is_library(workspace.find_artifact(None, "features")):
                return select_artifact(workspace, "features", None)
    return select_descriptor_source(config.workspace, config.model, config.features)


@lru_cache(maxsize=3)  # meshes, texts and pictures may each use another artifact
def _load_index(path: Path, kind: Kind, _digest: str, options: QueryOptions) -> SearchIndex:
    """Cached, so that a program's later queries load nothing."""
    return SearchIndex(Artifact.open(path, kind), options)
