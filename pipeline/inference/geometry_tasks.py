"""Measuring and comparing meshes in subprocesses, so that a crash or a timeout fails one mesh."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self
from uuid import uuid4

import numpy as np

from ...data.errors import MeshError
from ...data.geometry.comparison import Relation, match_surfaces
from ...data.geometry.dimensions import measure_dimensions
from ...data.geometry.measures import measure_surface
from ...data.geometry.proximity import IndexedSurface
from ..execution.machine import count_cores
from ..execution.subprocess_main import exclude_compilation_from_timeout
from ..execution.subprocess_pool import Role
from .queries import Query, convert_error, load_query_mesh
from .subprocess_threads import SubprocessThreads

CACHED_SURFACE_COUNT = 6  # per process: a part, and the few that it is compared with


@dataclass(frozen=True)
class MeshReference:
    """References with equal keys hold equal meshes."""

    key: str
    query: Query = field(compare=False)

    @classmethod
    def from_query(cls, query: Query) -> Self:
        if isinstance(query.source, MeshError):
            raise query.source
        return cls(uuid4().hex, query.convert_to_mesh(colour=False))


class GeometryWorkers:
    """Its subprocesses start on demand, and start again after `close`."""

    def __init__(self, timeout: float, process_count: int | None = None) -> None:
        self._timeout, self._process_count = timeout, process_count or count_cores()

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply `function`, which may use `call`, on one thread per subprocess."""
        try:
            return list(self._executor.threads.map(function, items))
        except BaseException:
            self.close()
            raise

    def call[R](self, task: Callable[..., R], *meshes: MeshReference, **options: Any) -> R:
        """Return `task(*surfaces, **options)`, computed in a subprocess, or raise MeshError."""
        with self._executor.pool.acquire_process(Role("geometry")) as process:
            (result,) = process.map(_run_task, [(task, meshes, options)], timeout=self._timeout)
        if isinstance(result, Exception):
            raise convert_error(result, " with ".join(mesh.query.name for mesh in meshes))
        return result

    def close(self) -> None:
        if executor := vars(self).pop("_executor", None):
            executor.close()

    @cached_property
    def _executor(self) -> SubprocessThreads:
        return SubprocessThreads(self._process_count)


def measure_part(surface: IndexedSurface) -> list[float]:
    """Return the oriented dimensions, followed by the fields of `PartMeasures`."""
    return np.hstack([measure_dimensions(surface), *measure_surface(surface)]).tolist()


def find_relation(first: IndexedSurface, second: IndexedSurface, tolerance: float) -> Relation:
    match = match_surfaces(first, second, tolerance)
    return match.relation if match else "different"


def _run_task[R](
    task: Callable[..., R], meshes: Iterable[MeshReference], options: dict[str, Any]
) -> R:
    exclude_compilation_from_timeout()
    return task(*map(_load_surface, meshes), **options)


@lru_cache(maxsize=CACHED_SURFACE_COUNT)
def _load_surface(reference: MeshReference) -> IndexedSurface:
    return IndexedSurface(load_query_mesh(reference.query, colour=False), reference.query.name)
