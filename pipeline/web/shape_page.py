"""A shape's page: its mesh, label, dimensions, prediction, views and nearest neighbours."""

from nicegui import run, ui

from ...data.datasets.names import get_base_name
from ..stages.browse import Filters, ShapeDetails, describe_shape
from ..stages.explore import SearchQuery, search_collection
from .page import Page
from .shape_grid import show_results
from .widgets import (
    LabelInput,
    MeshViewer,
    build_url,
    create_box,
    show_advice,
    show_bar,
    show_errors,
    show_loading,
    show_state,
    show_views,
)

NEIGHBOUR_COUNT = 16
PREDICTION_COUNT = 3


class ShapePage(Page):
    async def build(self) -> None:
        self._id = self.parameters.get("id", "")
        details = await run.io_bound(describe_shape, self.collection, self._id)
        with create_box("shape"):
            with create_box("card stage"):
                MeshViewer().show_shape(details)
            with create_box("card details"):
                ui.label(get_base_name(self._id)).classes("title")
                ui.label(self._id.rpartition("/")[0]).classes("muted")
                self._facts = create_box("facts")
                await self._show_facts()
                self._show_prediction(details)
            with create_box("card"):
                has_attention = details.output and details.output.attention
                ui.label("Views and attention" if has_attention else "Views").classes("heading")
                show_views(details)
        self.tab.on_undo = lambda _: self._show_facts()
        with create_box("section-heading"):
            ui.label("Similar shapes").classes("title")
            ui.link("More, with filters", build_url("/", similar=self._id))
        await self._show_neighbours()

    async def _show_facts(self) -> None:
        details = await run.io_bound(describe_shape, self.collection, self._id)
        labels, shape = await run.io_bound(self.collection.read_labels), details.summary
        with self._facts.clear():
            ui.label("Label")
            with create_box(""):
                field = LabelInput(shape.label, "Type a label, and press Enter", self._set_label)
                field.set_completions(labels.counts)
                if shape.label != shape.original_label:
                    with create_box("edit-note"):
                        ui.label(f"Edited. It was {shape.original_label or 'unlabelled'}.")
                        restore = ui.button("Restore").props("flat dense no-caps size=sm")
                        restore.on_click(lambda: self._set_label(None))
            facts = {"Size": shape.dimensions, "Split": shape.split}
            for name, value in (facts | {"Repairs": "; ".join(details.repairs)}).items():
                if value:
                    ui.label(name)
                    ui.label(value)
            for id in details.other_formats:
                ui.label("Also as")
                ui.link(get_base_name(id), build_url("/shape", id=id))

    async def _set_label(self, label: str | None) -> None:
        async with self.tab.lock:
            if await self.tab.set_label(self._id, label):
                await self._show_facts()

    def _show_prediction(self, details: ShapeDetails) -> None:
        ui.label("Prediction").classes("heading")
        if not details.output:
            show_advice("No model has seen this shape. Label some shapes, and train.")
            return
        with create_box("predictions"):
            for label, probability in details.output.top[:PREDICTION_COUNT]:
                ui.link(label, build_url("/", label=label))
                show_bar(probability)
                ui.label(f"{probability:.1%}")
        if details.output.unsure:
            show_advice("Unsure: check this prediction.").classes("notice")

    async def _show_neighbours(self) -> None:
        with create_box("results") as box, show_errors(box, "Similar shapes cannot be found"):
            show_loading("Searching…")
            arguments = self.collection, SearchQuery(id=self._id), Filters(), NEIGHBOUR_COUNT
            results = await run.io_bound(search_collection, *arguments)
            box.clear()
            if results:
                await show_results(self.collection, results)
            else:
                show_state("search_off", "There is no other shape", "Add meshes to the dataset.")
