"""Listing, describing and showing a workspace's shapes, for `mvpipe serve`."""

from collections.abc import Iterable
from typing import NamedTuple

from ...data.errors import MvpipeError
from ...data.store.workspace import Workspace
from ..browsing.collection import Collection, Filters, ModelOutput, get_latest_ids
from ..browsing.meshes import load_viewer_mesh
from ..config import PathLike
from ..reporting.thumbnails import encode_jpeg, select_thumbnail_view
from ..tables import format_dimensions

MAX_IMAGE_SIZE = 320


class ShapeSummary(NamedTuple):
    id: str
    label: str
    original_label: str
    split: str
    dimensions: str  # with the unit, if that is known
    checksum: str  # of its views; an argument of `load_image`


class ShapeDetails(NamedTuple):
    summary: ShapeSummary
    view_count: int
    output: ModelOutput | None
    repairs: list[str]
    other_formats: list[str]  # ids


def open_collection(workspace: PathLike | None, previous: Collection | None = None) -> Collection:
    """Return the latest shapes of `workspace`, or `previous` if it still holds the latest."""
    store = Workspace.open(workspace)
    is_current = previous and previous.latest_ids == get_latest_ids(store)
    return previous if previous and is_current else Collection(store)


def filter_shapes(collection: Collection, filters: Filters) -> list[str]:
    ids, rows = collection.table.ids, collection.sorted_rows
    return [ids[row] for row in rows[collection.select_rows(filters)[rows]].tolist()]


def summarise_shapes(collection: Collection, ids: Iterable[str]) -> list[ShapeSummary]:
    table, labels, summaries = collection.table, collection.read_labels(), []
    for row in map(collection.get_row, ids):
        dimensions = format_dimensions(collection.dimensions[row]).replace("x", "×")
        summaries.append(
            ShapeSummary(
                *(table.ids[row], labels.current[row], labels.originals[row], table.splits[row]),
                dimensions and dimensions + " mm" * collection.is_library,
                table.checksums[row],
            )
        )
    return summaries


def describe_shape(collection: Collection, id: str) -> ShapeDetails:
    row, table = collection.get_row(id), collection.table
    return ShapeDetails(
        summarise_shapes(collection, [id])[0],
        len(collection.artifact.metadata.recipe.cameras),
        collection.get_model_output(row),
        table.repairs[row],
        [table.ids[other] for other in collection.list_formats(row) if other != row],
    )


def load_image(collection: Collection, checksum: str, view: int | None = None) -> bytes:
    """Return a JPEG of one of the views with `checksum`. By default, that of a thumbnail."""
    if (row := collection.rows_by_checksum.get(checksum)) is None:
        raise MvpipeError(f"No shape has views with the checksum {checksum}. Reload the page.")
    views = collection.views[collection.table.ids[row]]
    view = select_thumbnail_view(collection.artifact) if view is None else view
    if not 0 <= view < len(views):
        raise MvpipeError(f"There is no view {view}: a shape has {len(views)}.")
    return encode_jpeg(views[view], MAX_IMAGE_SIZE)


def load_mesh_buffer(collection: Collection, id: str) -> bytes:
    return load_viewer_mesh(collection, collection.get_row(id))
