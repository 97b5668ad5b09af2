"""The geometry of a dataset's shapes: their measures and relations, computed on demand."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...data.datasets import LabelFile, Shape, open_dataset
from ...data.datasets.download import requires_download
from ...data.errors import MeshError, MvpipeError
from ...data.geometry.candidates import are_compatible, compute_size_distances
from ...data.geometry.comparison import Relation
from ...data.geometry.grouping import Grouping, group_shapes
from ...data.geometry.measures import PartMeasures
from ...data.messages import format_count
from ...data.source import Source
from ...data.store.artifact import Artifact
from ...data.store.fingerprints import compute_fingerprint
from ...data.store.manifest import Metadata
from ..progress import ProgressBar, logger
from ..rendering.tasks import RenderRequest
from .geometry_cache import (
    GeometryCache,
    format_relation_key,
    get_dataset_location,
    register_library,
)
from .geometry_tasks import GeometryWorkers, MeshReference, find_relation, measure_part
from .queries import Query

VALUE_COUNT = 11  # in a result of `measure_part`
MAX_VERIFIED_COPIES = 64


class ExternalPart(NamedTuple):
    """A query that is not a file of the dataset."""

    reference: MeshReference
    values: np.ndarray


type Part = int | ExternalPart  # an int is a row of the table


class Catalogue:
    """A shape whose file is missing or has changed keeps what was cached, and gains nothing."""

    def __init__(self, artifact: Artifact, workers: GeometryWorkers) -> None:
        self._metadata, self._table, self._workers = artifact.metadata, artifact.table, workers
        self.artifact, self._cache = artifact, GeometryCache(artifact)
        self._rows_by_key: dict[str, list[int]] = {}
        for row, key in enumerate(self._table.keys):
            self._rows_by_key.setdefault(key, []).append(row)
        self._values = np.full((len(self._table), VALUE_COUNT), np.nan)
        self._errors: dict[str, str] = {}  # not yet reported

    @property
    def is_measured(self) -> np.ndarray:
        return ~np.isnan(self._values[:, 0])

    @property
    def oriented_dimensions(self) -> np.ndarray:
        """(N, 3) in millimetres and in descending order; NaN for a row that is not measured."""
        return self._values[:, :3]

    def get_dimensions(self, part: Part) -> list[float]:
        dimensions = self._get_values(part)[:3]
        return [] if np.isnan(dimensions[0]) else dimensions.round(6).tolist()

    def measure_rows(self, rows: Sequence[int] | np.ndarray) -> None:
        if self._metadata.recipe.driver == "images":
            return
        keys, measures = self._table.keys, self._cache.measures
        rows = np.asarray(rows, np.intp)[~self.is_measured[rows]].tolist()
        missing = {keys[row]: row for row in rows if keys[row] not in measures}

        def measure_row(row: int) -> None:
            if values := self._measure_part(row):
                measures[keys[row]] = values
            progress.add_progress()

        if missing:
            with ProgressBar("measure", len(missing)) as progress:
                self._workers.map(measure_row, missing.values())
        for row in rows:
            self._values[row] = measures.get(keys[row], np.nan)

    def find_row(self, query: Query) -> int | None:
        """Return a row whose file has the same content as `query`."""
        with suppress(MeshError, OSError):
            if isinstance(query.source, Source):
                key = _create_request(Shape(query.name, query.source), self._metadata).key
                return self._rows_by_key.get(key, [None])[0]
        return None

    def measure_query(self, query: Query) -> ExternalPart | None:
        reference = MeshReference.from_query(query)
        part = ExternalPart(reference, np.empty(0))
        (values,) = self._workers.map(self._measure_part, [part])
        return ExternalPart(reference, np.array(values)) if values else None

    def compute_size_distances(self, part: Part) -> np.ndarray:
        """Where measures are missing, compare the radii that `render` stored, in file units."""
        measures = _unpack_measures(self._get_values(part))
        distances = compute_size_distances(measures, _unpack_measures(self._values))
        if (is_missing := np.isnan(distances)).any():
            radii = np.array(self._table.radii)
            radius = radii[part] if isinstance(part, int) else measures.radius
            with np.errstate(all="ignore"):  # pre-rendered views have a radius of 0
                distances[is_missing] = np.abs(np.log(radii[is_missing] / radius))
        return np.nan_to_num(distances, posinf=0)

    def find_copies(self, part: Part, rows: np.ndarray, tolerance: float) -> list[int]:
        """Return the rows verified to hold `part`: those among `rows`, and byte-identical files."""
        measures, table = _unpack_measures(self._get_values(part)), self._values[rows]
        rows = rows[are_compatible(measures, _unpack_measures(table), tolerance)]
        distances = compute_size_distances(measures, _unpack_measures(self._values[rows]))
        candidates = rows[np.argsort(distances, kind="stable")[:MAX_VERIFIED_COPIES]].tolist()
        relations = self.find_relations(part, candidates, tolerance)
        copies = {row for row, r in zip(candidates, relations, strict=True) if r == "identical"}
        return sorted(copies.union(self._rows_by_key.get(self._get_key(part), [])))

    def find_relations(
        self, part: Part, rows: Sequence[int], tolerance: float
    ) -> list[Relation | None]:
        """A relation is None if it could not be verified."""
        return self._workers.map(lambda row: self._find_relation(part, row, tolerance), rows)

    def group_rows(self, rows: np.ndarray, tolerance: float) -> Grouping:
        """Group measured `rows`. The result holds indices into `rows`."""
        row_list = rows.tolist()

        def compare(first: int, second: int) -> Relation:
            progress.add_progress()
            return self._find_relation(row_list[first], row_list[second], tolerance) or "different"

        with ProgressBar("compare", unit=" pairs") as progress:
            table = _unpack_measures(self._values[rows])
            return group_shapes(table, compare, tolerance, self._workers.map)

    @contextmanager
    def synchronise(self) -> Iterator[None]:
        """Load the cache. On exit, save what was computed, and log what could not be."""
        self._cache.synchronise()
        try:
            yield
        finally:
            self._cache.synchronise()
        if self._errors:
            count, example = format_count(len(self._errors), "mesh"), min(self._errors.values())
            logger.warning(f"Could not verify the geometry of {count}. {example}")
            self._errors.clear()
            vars(self).pop("_shapes", None)  # the files may be back for the next search

    def _find_relation(self, part: Part, row: int, tolerance: float) -> Relation | None:
        # A fixed order makes the result independent of which one was asked for first.
        parts = sorted((part, row), key=self._get_key) if isinstance(part, int) else (row, part)
        keys = [self._get_key(item) for item in parts]
        if keys[0] == keys[1]:
            return "identical"
        first, second = (_unpack_measures(self._get_values(item)) for item in parts)
        if np.isnan(first.area + second.area):
            return None
        if not any(are_compatible(first, second, tolerance, any_scale=b) for b in (False, True)):
            return "different"
        cache = self._cache.relations if isinstance(part, int) else {}
        if (key := format_relation_key(keys, tolerance)) not in cache:
            try:
                references = map(self._get_reference, parts)
                cache[key] = self._workers.call(find_relation, *references, tolerance=tolerance)
            except MeshError as error:
                if not (relation := self._cache.infer_relation(keys, tolerance)):
                    self._errors[keys[1]] = str(error)
                return relation
        return cache[key]

    def _measure_part(self, part: Part) -> list[float] | None:
        """Return None, and record the error, if the mesh cannot be read."""
        try:
            return self._workers.call(measure_part, self._get_reference(part))
        except MeshError as error:
            self._errors[self._get_key(part)] = str(error)
            return None

    def _get_reference(self, part: Part) -> MeshReference:
        if not isinstance(part, int):
            return part.reference
        if not self._metadata.source:
            raise MeshError("An exported model holds no mesh. Search its workspace to verify it.")
        return locate_mesh(self.artifact, self._shapes, part)[0]

    def _get_key(self, part: Part) -> str:
        return self._table.keys[part] if isinstance(part, int) else part.reference.key

    def _get_values(self, part: Part) -> np.ndarray:
        return self._values[part] if isinstance(part, int) else part.values

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        """The dataset's shapes by id; none if it is gone, as for an exported model."""
        source, labels = get_dataset_location(self.artifact)
        with suppress(MvpipeError, OSError):
            if source and not requires_download(source):
                dataset = open_dataset(source, labels=LabelFile(**labels))
                return {shape.id: shape for shape in dataset.shapes}
        return {}


@contextmanager
def open_catalogue(
    artifact: Artifact, timeout: float, process_count: int | None = None
) -> Iterator[Catalogue]:
    with closing(GeometryWorkers(timeout, process_count)) as workers:
        catalogue = Catalogue(artifact, workers)
        with catalogue.synchronise():
            yield catalogue


def index_library(
    views: Artifact, current: Metadata, timeout: float, process_count: int | None
) -> None:
    """Measure and group every shape of `views`, so that later searches need not read them."""
    with open_catalogue(views, timeout, process_count) as catalogue:
        register_library(views, current)
        catalogue.measure_rows(np.arange(len(views.table)))
        if len(rows := np.flatnonzero(catalogue.is_measured)) > 1:
            part_count = len(np.unique(catalogue.group_rows(rows, tolerance=0.0).parts))
            logger.info(f"The {len(rows):,} meshes hold {format_count(part_count, 'part')}.")


def locate_mesh(
    artifact: Artifact, shapes: Mapping[str, Shape], row: int
) -> tuple[MeshReference, str]:
    """Return the mesh at `row` and its up axis, if its file still has the rendered content."""
    id, key = artifact.table.ids[row], artifact.table.keys[row]
    with suppress(KeyError, MeshError, OSError):
        if (request := _create_request(shapes[id], artifact.metadata)).key == key:
            return MeshReference(key, Query(id, request.shape.source)), request.up
    raise MeshError(
        f"{id} is missing, or has changed since it was indexed. Run `mvpipe run` on its dataset."
    )


def _create_request(shape: Shape, metadata: Metadata) -> RenderRequest:
    return RenderRequest.create(shape, compute_fingerprint(shape), metadata)


def _unpack_measures(values: np.ndarray) -> PartMeasures:
    area, volume, mean_error, relative_error, unit = (values[..., i] for i in (3, 4, 8, 9, 10))
    return PartMeasures(area, volume, values[..., 5:8], mean_error, relative_error, unit)
