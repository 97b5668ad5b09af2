"""Searching the shapes of a dataset with a mesh, the id of one of them, a text or a picture."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.datasets.names import fold_name, split_suffix
from ...data.errors import MeshError
from ...data.loading import SUFFIXES_WITH_UP
from ...data.messages import format_names
from ...data.store.artifact import Artifact
from ...data.store.outputs import load_outputs
from ..config import QueryOptions, SearchConfig
from ..progress import logger
from .catalogue import Catalogue
from .embedder import Embedder, Embedding
from .geometry_tasks import GeometryWorkers
from .nearest import NearestFinder, NearestNeighbours, select_nearest
from .queries import MeshLike, Query, expand_argument, list_arguments
from .ranking import Ranker, format_shape_dimensions

if TYPE_CHECKING:
    from .picture_search import PictureSearch
    from .text_search import TextSearch

OTHER_AXIS_PENALTY = 3  # another up axis is used if it brings a shape this many times nearer


@dataclass(frozen=True)
class Matches:
    query: str
    results: list[dict[str, Any]]  # nearest first
    dimensions: list[float] = field(default_factory=list)
    error: str | None = None
    oriented_dimensions: list[float] = field(default_factory=list)

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {"query": self.query, "rank": rank, "id": result["id"], "label": result["label"]}
            | {"distance": round(result["distance"], 4)}
            | {"dimensions": format_shape_dimensions(result), "relation": result["relation"] or ""}
            | {"copies": "; ".join(result["copies"])}
            for rank, result in enumerate(self.results, 1)
        ]


type SearchResult = tuple[Matches, np.ndarray | None]  # with a view of the query, if requested


class SearchIndex:
    def __init__(self, artifact: Artifact, options: QueryOptions) -> None:
        self._artifact, self._table, self._up = artifact, artifact.table, options.up
        self._rows = {id: row for row, id in enumerate(self._table.ids)}
        self._embedder = Embedder(artifact, options)
        self._catalogue = Catalogue(artifact, GeometryWorkers(options.timeout))

    def search(self, config: SearchConfig, thumbnail_view: int | None = None) -> list[SearchResult]:
        if config.text is not None:
            distances = self._text_search.compute_distances(config.text)
            return [(self._rank_distances(config, config.text, distances), None)]
        if config.image is not None:
            path = Path(config.image).expanduser()
            distances, view = self._picture_search.compute_distances(path)
            return [(self._rank_distances(config, os.fspath(config.image), distances), view)]
        arguments = list_arguments(config.queries)
        queries = [query for argument in arguments for query in self._expand_argument(argument)]
        meshes = [query for query in queries if isinstance(query, Query)]
        axes = self._other_up_axes if meshes else ()
        with self._catalogue.synchronise():
            ranker = Ranker(self._table, self._catalogue, config)
            embeddings = iter(self._embedder.embed_queries(meshes, axes, thumbnail_view))
            return [
                self._search_embedding(ranker, query, next(embeddings))
                if isinstance(query, Query)
                else self._search_id(ranker, query)
                for query in queries
            ]

    def _rank_distances(self, config: SearchConfig, name: str, distances: np.ndarray) -> Matches:
        with self._catalogue.synchronise():
            ranker = Ranker(self._table, self._catalogue, config)
            return Matches(name, ranker.rank_shapes(partial(select_nearest, distances), None, name))

    def _create_finder(self, descriptor: np.ndarray) -> NearestFinder:
        return partial(self._neighbours.find_nearest, descriptor)

    def _expand_argument(self, argument: MeshLike) -> Sequence[Query | str]:
        """A name is an id if it is not on disk, or is both a directory and an exact id."""
        if isinstance(argument, str | os.PathLike):
            name = os.fspath(argument)
            path = Path(name).expanduser()
            if not (name and os.path.lexists(path)) or (name in self._rows and path.is_dir()):
                return [name]
        return expand_argument(argument)

    def _search_id(self, ranker: Ranker, name: str) -> SearchResult:
        """Exclude the shape itself from its results."""
        try:
            row = self._resolve_id(name)
        except MeshError as error:
            return _report_failure(name, error)
        id, dimensions = self._table.ids[row], self._table.dimensions[row]
        finder = self._create_finder(self._neighbours.descriptors[row])
        results = ranker.rank_shapes(finder, row, id, excluded_row=row)
        return Matches(id, results, dimensions, None, ranker.get_dimensions(row)), None

    def _search_embedding(
        self, ranker: Ranker, query: Query, embedding: Embedding | MeshError
    ) -> SearchResult:
        if isinstance(embedding, MeshError):
            return _report_failure(query.name, embedding)
        axis = self._select_up_axis(embedding.descriptors)
        part = self._catalogue.find_row(query)
        if part is None and ranker.uses_geometry:
            part = self._catalogue.measure_query(query)
        results = ranker.rank_shapes(
            self._create_finder(embedding.descriptors[axis]), part, query.name
        )
        matches = Matches(
            query.name, results, embedding.dimensions, None, ranker.get_dimensions(part)
        )
        return matches, None if embedding.thumbnails is None else embedding.thumbnails[axis]

    def _select_up_axis(self, descriptors: np.ndarray) -> int:
        if len(descriptors) == 1:
            return 0
        nearest = np.array([self._neighbours.find_nearest(row, 1)[1][0] for row in descriptors])
        nearest[1:] *= OTHER_AXIS_PENALTY
        return int(nearest.argmin())

    def _resolve_id(self, name: str) -> int:
        """Accept either slash, any letter case, and a suffix of exactly one id."""
        if name in self._rows:
            return self._rows[name]
        suffix = "/" + fold_name(name).replace("\\", "/").removeprefix("./")
        pairs = list(zip(self._table.ids, self._folded_ids, strict=True))
        ids = [id for id, folded in pairs if folded == suffix] or [
            id
            for id, folded in pairs
            if folded.endswith(suffix) or split_suffix(folded)[0].endswith(suffix)
        ]
        if len(ids) > 1:
            raise MeshError(f"{name} could be {format_names(ids)}. Give the whole id.")
        if not ids:
            example = self._table.ids[0]
            raise MeshError(f"{name} is neither a file nor a shape's id. Give one like {example}.")
        return self._rows[ids[0]]

    @cached_property
    def _neighbours(self) -> NearestNeighbours:
        return NearestNeighbours(load_outputs(self._artifact)["descriptors"])

    @cached_property
    def _text_search(self) -> "TextSearch":
        from .text_search import TextSearch

        return TextSearch(self._artifact)

    @cached_property
    def _picture_search(self) -> "PictureSearch":
        from .picture_search import PictureSearch

        return PictureSearch(self._artifact, self._embedder)

    @cached_property
    def _other_up_axes(self) -> list[str]:
        """The dataset's axes. A converter may keep the coordinates, whatever a format's axis is."""
        metadata = self._embedder.metadata
        if self._up or metadata.recipe.align:
            return []
        has_y_up_files = any(split_suffix(id)[1] in SUFFIXES_WITH_UP for id in self._table.ids)
        return [metadata.up] + ["y"] * (has_y_up_files and not metadata.up_given)

    @cached_property
    def _folded_ids(self) -> list[str]:
        return [f"/{fold_name(id)}" for id in self._table.ids]


def _report_failure(name: str, error: MeshError) -> SearchResult:
    logger.info(f"Failed: {error}")
    return Matches(name, [], error=str(error)), None
