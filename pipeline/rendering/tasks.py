"""The worker's side of `render`: from a shape's files to its row of views."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ...data.datasets import Shape, load_images
from ...data.datasets.names import split_suffix
from ...data.errors import MeshError, MvpipeError
from ...data.files import hash_json
from ...data.loading import SUFFIXES_WITH_UP, load_mesh
from ...data.mesh import Mesh
from ...data.store.fingerprints import Fingerprint, compute_fingerprint
from ...data.store.manifest import Metadata, ViewRecipe
from ...data.store.rows import RowEntry, read_entries
from ...data.store.shards import Row, write_shard
from ...render import Measures, RenderOptions, get_renderer_identity, render_and_measure
from ..execution.subprocess_main import exclude_compilation_from_timeout
from ..execution.subprocess_pool import CrashError
from ..execution.worker import TaskContext

NAME_PLACEHOLDER = "<shape>"  # replaces the file's name in a cached error, as files get renamed
UP_FROM_FILE = "file"


class RenderRequest(NamedTuple):
    key: str  # of the shape's row
    shape: Shape
    up: str  # an axis, or UP_FROM_FILE
    fingerprint: Fingerprint

    @classmethod
    def create(cls, shape: Shape, fingerprint: Fingerprint, metadata: Metadata) -> Self:
        suffix = split_suffix(shape.source.name)[1]
        up = UP_FROM_FILE if suffix in SUFFIXES_WITH_UP and not metadata.up_given else metadata.up
        reader_options = [] if shape.images else [suffix, up]
        return cls(hash_json([fingerprint.hash, *reader_options]), shape, up, fingerprint)


class RenderedShard(NamedTuple):
    entries: dict[str, RowEntry]
    transient_errors: dict[str, str]  # by key; they are not stored, so the next run retries


def get_render_options(recipe: ViewRecipe) -> RenderOptions:
    """Pre-rendered views can have colour without a renderer, so `recipe.colour` applies to them."""
    values = {field.name: getattr(recipe, field.name) for field in fields(RenderOptions)}
    values["colour"] = recipe.colour and recipe.driver != "images"
    return RenderOptions(**values)


def render_mesh(
    mesh: Mesh, options: RenderOptions, up: str, key: str
) -> tuple[np.ndarray, Measures]:
    """Return the views and the measures of `mesh`, for `render`, `predict` and `search` alike."""
    return render_and_measure(mesh, options, resolve_up_axis(mesh, up), key)


def resolve_up_axis(mesh: Mesh, up: str) -> str:
    return (mesh.up or "y") if up == UP_FROM_FILE else up


def render_shard(
    context: TaskContext,
    requests: Sequence[RenderRequest],
    recipe: ViewRecipe,
    directory: Path,
    timeout: float,
) -> RenderedShard:
    """Render `requests` into one shard in `directory`."""
    rows, transient_errors, options = [], {}, get_render_options(recipe)
    arguments = [(request, options, recipe.colour) for request in requests]
    with context.acquire_process("render") as process:
        process.call(check_renderer, options, recipe.driver)
        results = process.map(render_row, arguments, timeout=timeout)
    for request, result in zip(requests, results, strict=True):
        if isinstance(result, Row):
            rows.append(result)
        elif isinstance(result, MvpipeError) and not isinstance(result, CrashError):
            raise result
        else:
            transient_errors[request.key] = describe_error(result)
    entries = read_entries(write_shard(directory, rows)) if rows else {}
    return RenderedShard(entries, transient_errors)


def render_row(request: RenderRequest, options: RenderOptions, colour: bool) -> Row:
    key, shape, up, fingerprint = request
    if not fingerprint.is_current(shape.source):  # this worker may have its own copy of the files
        fingerprint = compute_fingerprint(shape)
    try:
        if shape.images:
            views = load_images(shape, options.size, colour)
            row = Row.from_array(key, views, dimensions=[], radius=0.0, repairs=[], signature=[])
            row.metadata["geometry"] = row.metadata["checksum"]
        else:
            row = _render_mesh_row(load_mesh(shape.source, colour=colour), options, up, key)
    except MeshError as error:
        row = Row(key, {"error": str(error).replace(shape.source.name, NAME_PLACEHOLDER, 1)})
    if fingerprint.hash != request.fingerprint.hash or not fingerprint.is_current(shape.source):
        raise OSError("it changed while it was being read")
    return row


def describe_error(error: Exception) -> str:
    """Return why a shape failed, with NAME_PLACEHOLDER for its name."""
    match error:
        case CrashError():
            return f"{NAME_PLACEHOLDER} {error}."
        case MvpipeError():
            return str(error)
        case FileNotFoundError():
            return f"{NAME_PLACEHOLDER} is missing."
        case MemoryError():
            return f"{NAME_PLACEHOLDER} needs more memory than is free. Try fewer --workers."
        case OSError():
            return f"{NAME_PLACEHOLDER} could not be read: {error.strerror or error}."
    return f"{NAME_PLACEHOLDER} could not be rendered: {error!r}."


def query_driver(context: TaskContext, options: RenderOptions) -> str:
    with context.acquire_process("render") as process:
        return process.call(get_renderer_identity, options)


def check_renderer(options: RenderOptions, expected_driver: str) -> None:
    """Raise MvpipeError unless this process renders with `expected_driver`."""
    if expected_driver == "images":
        return
    if (driver := get_renderer_identity(options)) != expected_driver:
        raise MvpipeError(
            f"One worker renders with {expected_driver} and another with {driver}, so their views "
            "would differ. Use workers of one kind, or --renderer raster."
        )
    prepare_renderer(options)


@cache
def prepare_renderer(options: RenderOptions) -> None:
    """Render a triangle, so that no mesh is blamed for a broken renderer or for compilation."""
    exclude_compilation_from_timeout()
    _render_mesh_row(Mesh(np.eye(3), np.array([[0, 1, 2]], np.int32)), options, "z", "0")


def _render_mesh_row(mesh: Mesh, options: RenderOptions, up: str, key: str) -> Row:
    from ...render.signature import compute_signature

    views, measures = render_mesh(mesh, options, up, key)
    signature = compute_signature(mesh)
    return Row.from_array(
        key, views, **measures._asdict(), repairs=mesh.repairs, signature=signature
    )
