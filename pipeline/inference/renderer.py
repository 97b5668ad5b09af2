"""Reading and rendering queries in subprocesses, so that a crash or a timeout fails one query."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from ...data.datasets import Shape
from ...data.errors import MeshError
from ...data.mesh import Mesh
from ...data.source import Source
from ...data.store.fingerprints import compute_fingerprint
from ...data.store.manifest import Metadata
from ...render import measure
from ..execution.subprocess_main import exclude_compilation_from_timeout
from ..execution.subprocess_pool import Role, SubprocessPool
from ..rendering.tasks import (
    RenderRequest,
    get_render_options,
    prepare_renderer,
    render_mesh,
    resolve_up_axis,
)
from .queries import Query, convert_error, load_query_mesh
from .subprocess_threads import SubprocessThreads


class QuerySettings(NamedTuple):
    metadata: Metadata  # of the artifact, with any `--up`
    timeout: float
    other_up_axes: Sequence[str] = ()  # if any, also render with these and with the file's axis


class RenderedQuery(NamedTuple):
    views: np.ndarray  # (up axes, V, H, W[, 3]); the first axis is the one that `render` would use
    dimensions: list[float]


class QueryRenderer(SubprocessThreads):
    def submit(self, query: Query, settings: QuerySettings) -> Future[RenderedQuery | MeshError]:
        return self.threads.submit(_render_in_subprocess, self.pool, query, settings)


def _render_in_subprocess(
    pool: SubprocessPool, query: Query, settings: QuerySettings
) -> RenderedQuery | MeshError:
    if isinstance(query.source, MeshError):
        return query.source
    try:
        query = query.convert_to_mesh(settings.metadata.recipe.colour)
    except MeshError as error:
        return error
    with pool.acquire_process(Role("render")) as process:
        process.call(prepare_renderer, get_render_options(settings.metadata.recipe))
        (result,) = process.map(_render_query, [(query, settings)], timeout=settings.timeout)
    return convert_error(result, query.name) if isinstance(result, Exception) else result


def _render_query(query: Query, settings: QuerySettings) -> RenderedQuery:
    exclude_compilation_from_timeout()  # a retry after a crash runs in a new process
    metadata, source = settings.metadata, query.source
    if isinstance(source, Source):
        mesh, shape = load_query_mesh(query, metadata.recipe.colour), Shape(query.name, source)
        key, _, up, _ = RenderRequest.create(shape, compute_fingerprint(shape), metadata)
    else:
        assert isinstance(source, Mesh)
        mesh, key, up = source, measure(source).geometry, metadata.up
    axes = [resolve_up_axis(mesh, up)]
    if settings.other_up_axes:
        axes = dict.fromkeys(filter(None, [*axes, mesh.up, *settings.other_up_axes]))
    options = get_render_options(metadata.recipe)
    views, measures = zip(*(render_mesh(mesh, options, axis, key) for axis in axes), strict=True)
    return RenderedQuery(np.stack(views), list(measures[0].dimensions))
