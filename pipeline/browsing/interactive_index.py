"""A search index for pages: it never waits for a comparison of two meshes of the dataset."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, override

import numpy as np

from ...data.errors import MeshError
from ...data.store.artifact import Artifact
from ..config import QueryOptions, SearchConfig
from ..inference.catalogue import Catalogue
from ..inference.geometry_cache import is_library
from ..inference.geometry_tasks import GeometryWorkers, MeshReference
from ..inference.index import Matches, SearchIndex
from ..inference.nearest import NearestFinder


class InteractiveIndex(SearchIndex):
    """Ranks as `search` does, but folds only byte-identical and already verified copies.

    Verifying the others among a page of results can take a minute. A query file is still compared.
    """

    def __init__(self, artifact: Artifact, options: QueryOptions) -> None:
        super().__init__(artifact, options)
        self._catalogue = _CachedCatalogue(artifact, _QueryWorkers(options.timeout))
        self._penalties = np.zeros(len(artifact.table))

    def search_among(self, config: SearchConfig, mask: np.ndarray) -> Matches:
        """Rank the rows in `mask` for one query. A copy of the query is found in any row."""
        self._penalties = np.where(mask, 0, np.inf)
        return self.search(config)[0][0]

    @override
    def _rank_distances(self, config: SearchConfig, name: str, distances: np.ndarray) -> Matches:
        return super()._rank_distances(config, name, distances + self._penalties)

    @override
    def _create_finder(self, descriptor: np.ndarray) -> NearestFinder:
        find_nearest = super()._create_finder(descriptor)
        return lambda k, penalties: find_nearest(k, penalties + self._penalties)


class _CachedCatalogue(Catalogue):
    @override
    def measure_rows(self, rows: Sequence[int] | np.ndarray) -> None:
        if is_library(self.artifact):
            super().measure_rows(rows)

    @override
    @contextmanager
    def synchronise(self) -> Iterator[None]:
        with super().synchronise():
            yield
            self._errors.clear()  # a skipped comparison needs no warning


class _QueryWorkers(GeometryWorkers):
    @override
    def call[R](self, task: Callable[..., R], *meshes: MeshReference, **options: Any) -> R:
        if len(meshes) > 1 and not any(mesh.query.is_standalone for mesh in meshes):
            raise MeshError("Meshes of the dataset are not compared during a search.")
        return super().call(task, *meshes, **options)
