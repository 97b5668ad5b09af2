"""The pages of `mvpipe search --html`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...data.datasets.names import get_base_name
from ...data.messages import format_names
from ...data.store.artifact import Artifact
from ...data.store.views import Views
from ..inference.duplicates import Duplicates
from ..inference.index import SearchResult
from ..inference.ranking import format_shape_dimensions
from ..lineage import format_lineage
from .templating import render_template
from .thumbnails import Tile, select_thumbnail_view


def build_matches_page(
    artifact: Artifact, views: Views | None, results: Sequence[SearchResult], is_text: bool = False
) -> bytes:
    rows = []
    for matches, view in results:
        query = _create_tile(views, vars(matches) | {"id": matches.query})
        tiles = [_create_tile(views, shape, *_describe_result(shape)) for shape in matches.results]
        query = query if view is None else query._replace(view=view)
        if not is_text:
            rows.append((matches.error, [query, *tiles]))
        elif tiles:
            rows.append((matches.query, tiles))
    legend = "Each query is on the left, and its results follow, nearest first."
    if is_text:
        legend = "The best match is first."
    return _render_page(artifact, title="Nearest shapes", legend=legend, rows=rows)


def build_duplicates_page(
    artifact: Artifact, views: Views | None, groups: Sequence[Duplicates]
) -> bytes:
    rows = []
    for group in groups:
        tiles = [
            _create_tile(views, shape, shape["split"], _describe_member(shape, group))
            for shape in group.shapes
        ]
        heading = f"Group {group.group}: {group.kind}" + (group.note and f"; {group.note}")
        rows.append((heading, [tile._replace(highlighted=group.spans_splits) for tile in tiles]))
    legend = "Equal size numbers mean one part. Red frames mark a group in both train and test."
    return _render_page(artifact, title="Duplicates", legend=legend, rows=rows)


def _describe_result(shape: Mapping[str, Any]) -> list[str]:
    relation = shape["relation"] if shape["relation"] not in (None, "different") else ""
    copies = format_names([get_base_name(id) for id in shape["copies"]])
    return [f"distance {shape['distance']:.3f}", relation, copies and f"also {copies}"]


def _describe_member(shape: Mapping[str, Any], group: Duplicates) -> str:
    relation = f", {shape['relation']}" * (shape["relation"] in ("scaled", "mirrored"))
    return "" if group.same_size else f"size {shape['size']}{relation}"


def _render_page(artifact: Artifact, **values: Any) -> bytes:
    return render_template("search.html", lineage=format_lineage(artifact), **values)


def _create_tile(views: Views | None, shape: Mapping[str, Any], *captions: str) -> Tile:
    id = shape["id"]
    view = views[id][select_thumbnail_view(views.artifact)] if views and id in views else None
    return Tile(view, id, [shape.get("label", ""), format_shape_dimensions(shape), *captions])
