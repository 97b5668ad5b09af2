"""A grid of shapes. The browser holds only the tiles near the viewport, however many there are."""

from collections.abc import Mapping, Sequence
from typing import Any

from nicegui import run, ui
from nicegui.events import GenericEventArguments

from ...data.datasets.names import get_base_name, split_suffix
from ...data.messages import format_count
from ..stages.browse import Collection, ShapeSummary, summarise_shapes
from .widgets import build_url, get_image_url

MARGIN = 60  # tiles that are sent before and after those that the browser requests
MAX_WINDOW = 1000


class ShapeGrid(ui.element, component="shape_grid.js"):
    """Construct it, then await `load_window`. `notes` has a caption for some of the `ids`."""

    def __init__(
        self, collection: Collection, ids: Sequence[str], notes: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._collection, self._ids, self._notes = collection, ids, dict(notes)
        self._window = 0, 0
        self.props.update(
            {"count": len(ids), "start": 0, "tiles": [], "note-lines": int(bool(notes))}
        )
        self.on("range", self._on_range, throttle=0.05)

    async def load_window(self, start: int = 0, stop: int = 0) -> None:
        self._window = window = start, stop
        start = max(0, start - MARGIN)
        ids = self._ids[start : min(stop + MARGIN, start + MAX_WINDOW)]
        shapes = await run.io_bound(summarise_shapes, self._collection, ids)
        if window == self._window and not self.is_deleted:
            self.props.update(start=start, tiles=list(map(self._create_tile, shapes)))

    async def set_note(self, id: str, note: str) -> None:
        self._notes[id] = note
        await self.load_window(*self._window)

    async def _on_range(self, event: GenericEventArguments) -> None:
        await self.load_window(*map(int, event.args))

    def _create_tile(self, shape: ShapeSummary) -> dict[str, Any]:
        name, suffix = split_suffix(get_base_name(shape.id))
        return shape._asdict() | {
            "name": name,
            "format": suffix.removeprefix(".") * self._collection.has_several_formats,
            "href": build_url("/shape", id=shape.id),
            "image": get_image_url(shape.checksum),
            "note": self._notes.get(shape.id, ""),
        }


async def show_results(collection: Collection, results: Sequence[Mapping[str, Any]]) -> ShapeGrid:
    """Show the results of a search, in order."""
    notes = {result["id"]: _describe_result(result) for result in results}
    grid = ShapeGrid(collection, list(notes), notes)
    await grid.load_window()
    return grid


def _describe_result(result: Mapping[str, Any]) -> str:
    is_related = result["relation"] not in (None, "different")
    note = result["relation"] if is_related else f"distance {result['distance']:.2f}"
    return (
        f"{note} · {format_count(len(result['copies']) + 1, 'file')}" if result["copies"] else note
    )
