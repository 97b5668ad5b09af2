"""The gallery: all shapes, or the results of a search, under filters that the address holds."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from nicegui import run, ui

from ...data.datasets.names import get_base_name
from ...data.errors import MvpipeError
from ...data.messages import format_count
from ..stages.browse import Filters, filter_shapes, summarise_shapes
from ..stages.explore import SearchQuery, search_collection
from .page import Page
from .shape_grid import ShapeGrid, show_results
from .widgets import (
    build_url,
    create_box,
    create_image,
    get_image_url,
    show_advice,
    show_errors,
    show_loading,
    show_state,
)

RESULT_COUNT = 48
QUERY_PARAMETERS = ("q", "similar", "upload")
CLIP_ADVICE = (
    "Only file names are matched. To search by description, "
    "run `mvpipe extract --backbone clip-laion`."
)
NEWER_VIEWS_ADVICE = "The dataset was rendered again. To see its new shapes, run `mvpipe extract`."


class GalleryPage(Page):
    async def build(self) -> None:
        self._filters = _parse_filters(self.parameters)
        self._query_parameters = {name: self.parameters.get(name) for name in QUERY_PARAMETERS}
        counts = (await run.io_bound(self.collection.read_labels)).counts
        with create_box("toolbar"):
            self._query, self._upload_name = await self._show_query()
            self._show_filters(counts)
            self._count = ui.label().classes("count")
        if self.collection.has_newer_views:
            show_advice(NEWER_VIEWS_ADVICE).classes("notice")
        if self._query and self._query.text and not self.collection.text_features:
            show_advice(CLIP_ADVICE).classes("notice")
        self._results = create_box("results")
        self.tab.on_undo = lambda _: self._show_shapes()
        await self._show_shapes()

    async def _show_query(self) -> tuple[SearchQuery | None, str]:
        """Show a chip for the query, if there is one. Return it, and the name of its file."""
        text, id, upload_id = self._query_parameters.values()
        if upload_id:
            upload = self.tab.session.uploads.get_upload(upload_id)
            _show_chip(f"Similar to {upload.name}", self.tab.previews.get(upload_id))
            return SearchQuery(file=upload.path), upload.name
        if id:
            (shape,) = await run.io_bound(summarise_shapes, self.collection, [id])
            _show_chip(f"Similar to {get_base_name(id)}", get_image_url(shape.checksum))
            return SearchQuery(id=id), ""
        if text:
            _show_chip(f"“{text}”")
        return SearchQuery(text=text) if text else None, ""

    def _show_filters(self, label_counts: Counter[str]) -> None:
        filters, unit = self._filters, " (mm)" * self.collection.is_library
        splits = Counter(self.collection.table.splits)
        fields: dict[str, Any] = {
            "label": _create_select("Label", label_counts, filters.label, "unlabelled"),
            "split": _create_select("Split", splits, filters.split, "none"),
            "path": ui.input("Path", value=filters.path, placeholder="text, or *M3*.step"),
            "min_size": ui.number(f"Min size{unit}", value=filters.min_size),
            "max_size": ui.number(f"Max size{unit}", value=filters.max_size),
            "edited": ui.checkbox("Edited", value=filters.edited),
        }
        for name, field in fields.items():
            field.props("dense" if name == "edited" else "dense outlined").classes(f"filter-{name}")
            if isinstance(field, ui.input | ui.number):
                field.props("debounce=250")
            field.on_value_change(lambda event, name=name: self._set_filter(name, event.value))

    async def _set_filter(self, name: str, value: Any) -> None:
        self._filters = replace(self._filters, **{name: value})
        changed = asdict(self._filters).items() - asdict(Filters()).items()
        ui.navigate.history.replace(
            build_url("/", **self._query_parameters, **dict(sorted(changed)))
        )
        ui.run_javascript("scrollTo(0, 0)")
        await self._show_shapes()

    async def _show_shapes(self) -> None:
        """Fill a new container, so that a slow earlier call cannot replace a later one's result."""
        with self._results.clear(), create_box("") as box, show_errors(box, "The search failed"):
            self._count.text = ""
            results: list[Any]  # the results of the search, or else ids
            if self._query:
                show_loading("Searching…", "The first search of each kind loads a model.")
                results = await self._search(self._query)
            else:
                results = await run.io_bound(filter_shapes, self.collection, self._filters)
            if box.is_deleted:
                return
            box.clear()
            total = f" of {len(self.collection.table):,}" * (self._filters != Filters())
            self._count.text = (
                format_count(len(results), "result")
                if self._query
                else f"{len(results):,}{total} shapes"
            )
            if not results:
                self._show_empty_state()
            elif self._query:
                (await show_results(self.collection, results)).props("restores-scroll")
            else:
                await ShapeGrid(self.collection, results, {}).props("restores-scroll").load_window()

    async def _search(self, query: SearchQuery) -> list[Any]:
        arguments = self.collection, query, self._filters, RESULT_COUNT
        try:
            return await run.io_bound(search_collection, *arguments)
        except MvpipeError as error:
            if query.file:
                raise MvpipeError(str(error).replace(str(query.file), self._upload_name)) from None
            raise

    def _show_empty_state(self) -> None:
        if self._filters == Filters():
            show_state(
                "search_off", "Nothing matches", "Try fewer words, or drop a mesh or a picture."
            )
            return
        with show_state("filter_alt_off", "No shape passes these filters"):
            ui.link("Clear the filters", build_url("/", **self._query_parameters))


def _parse_filters(parameters: Mapping[str, str]) -> Filters:
    def parse_size(name: str) -> float | None:
        with suppress(ValueError):
            if math.isfinite(size := float(parameters.get(name, ""))):
                return size
        return None

    return Filters(
        label=parameters.get("label"),
        split=parameters.get("split"),
        path=parameters.get("path", ""),
        min_size=parse_size("min_size"),
        max_size=parse_size("max_size"),
        edited="edited" in parameters,
    )


def _create_select(
    name: str, counts: Counter[str], value: str | None, empty_text: str
) -> ui.select:
    keys = sorted({*counts, *[value] * (value is not None)}, key=lambda key: (key or "").casefold())
    options = {key: f"{key or empty_text} ({counts[key or '']:,})" for key in keys}
    select = ui.select(options, label=name, value=value, with_input=True, clearable=True)
    return select.props("options-dense")


def _show_chip(text: str, image_url: str | None = None) -> None:
    with create_box("query"):
        if image_url:
            create_image(image_url)
        ui.label(text)
        with ui.link(target="/").props('aria-label="Clear the search"'):
            ui.icon("close")
