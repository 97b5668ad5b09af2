"""Labelling by keyboard: one shape at a time, from `suggest` or `audit`."""

from functools import partial

from nicegui import run, ui

from ...data.datasets.names import get_base_name
from ..stages.browse import ShapeDetails, describe_shape, summarise_shapes
from ..stages.label import Change, Choice, QueueItem, QueueKind, list_choices, list_queue
from .page import Page
from .widgets import (
    LabelInput,
    MeshViewer,
    build_url,
    create_box,
    create_image,
    get_image_url,
    show_advice,
    show_errors,
    show_loading,
    show_state,
    show_views,
)

QUEUES: dict[QueueKind, str] = {"suggest": "Unlabelled", "audit": "Doubtful labels"}
EMPTY_STATES = {
    "suggest": ("Every shape has a label", "Check the doubtful labels next."),
    "audit": ("No label looks wrong", "To change any label, open its shape from the gallery."),
}
KEY_HELP = {"1–9": "choose", "Enter": "first choice", "T": "type", "← →": "back, skip", "U": "undo"}
STRIP_LENGTH, VIEW_COUNT = 12, 8
# The field gets the focus in the browser, so that the keys typed after T are not lost.
KEY_SCRIPT = """({ event }) => {
  const key = event.key.toLowerCase();
  if (event.type !== "keydown") return;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier) return key === "z" && !event.shiftKey && emit("u");
  if (key === "enter" && event.target.closest("a, button")) return;
  if (!/^([1-9tu]|enter|arrowleft|arrowright)$/.test(key)) return;
  event.preventDefault();
  if (key !== "t") return emit(key);
  document.querySelector(".choices-panel input")?.focus();
}"""


class LabelPage(Page):
    async def build(self) -> None:
        counts = (await run.io_bound(self.collection.read_labels)).counts
        kind = self.parameters.get("queue", "suggest" if counts[""] else "audit")
        self._kind: QueueKind = "audit" if kind == "audit" else "suggest"
        with create_box("toolbar"):
            with create_box("tabs"):
                for name, text in QUEUES.items():
                    link = ui.link(text, build_url("/label", queue=name))
                    link.classes("active" * (name == self._kind))
            self._position = ui.label().classes("count")
        with create_box("results") as box, show_errors(box, "No shapes can be chosen"):
            show_loading("Choosing shapes…")
            self._items = await run.io_bound(list_queue, self.collection, self._kind)
            box.clear()
            if not self._items:
                show_state("check_circle_outline", *EMPTY_STATES[self._kind])
                return
            self._index, self._choices = 0, list[Choice]()
            self._create_layout()
            await self._show_item(0)
            self.tab.on_undo = self._on_undo
            keyboard = ui.keyboard(repeating=False, ignore=["input"])
            keyboard.on("key", lambda event: self._on_key(event.args), js_handler=KEY_SCRIPT)
            ui.run_javascript("document.activeElement.blur()")

    def _create_layout(self) -> None:
        with create_box("labelling") as self._editor:
            with create_box("card stage"):
                self._viewer = MeshViewer()
                self._views = create_box("view-strip")
            with create_box("card choices-panel"):
                self._description, self._buttons = create_box(""), create_box("choices")
                self._field = LabelInput("", "Press T to type another label", self._on_text)
                with create_box("keys"):
                    for key, action in KEY_HELP.items():
                        ui.label(key).classes("key")
                        ui.label(action)
        advice = "Retrain to apply your labels, or continue with shapes that are chosen afresh."
        with show_state("task_alt", "That was the last one", advice) as self._end:
            ui.link("Continue", build_url("/label", queue=self._kind))
        self._strip = create_box("queue")
        path = self.collection.label_store.path
        show_advice(f"Edits are saved at once, in `{path}`. The dataset is not changed.")

    async def _show_item(self, index: int) -> None:
        """`index` is into the queue. One past its end shows the final state."""
        self._index = index = min(max(index, 0), len(self._items))
        self.collection, is_finished = await self.tab.load_collection(), index == len(self._items)
        start = max(0, min(index - 2, len(self._items) - STRIP_LENGTH))
        ids = [item.id for item in self._items[start : start + STRIP_LENGTH]]
        shapes = await run.io_bound(summarise_shapes, self.collection, ids)
        if not is_finished:
            item, recent = self._items[index], self.tab.recent_labels
            details = await run.io_bound(describe_shape, self.collection, item.id)
            self._choices = await run.io_bound(list_choices, self.collection, item, recent)
            self._field.set_completions((await run.io_bound(self.collection.read_labels)).counts)
            self._show_shape(item, details)
        self._editor.visible, self._end.visible = not is_finished, is_finished
        self._position.text = "" if is_finished else f"{index + 1:,} of {len(self._items):,}"
        with self._strip.clear():
            for position, shape in enumerate(shapes, start):
                with _create_button("current" * (position == index)) as button:
                    create_image(get_image_url(shape.checksum), shape.id)
                    ui.label(shape.label or "?").classes(
                        "edited" * (shape.label != shape.original_label)
                    )
                button.on("click", partial(self._go_to, position), args=[])

    def _show_shape(self, item: QueueItem, details: ShapeDetails) -> None:
        shape = details.summary
        self._viewer.show_shape(details)
        with self._views.clear():
            show_views(details, VIEW_COUNT)
        with self._description.clear():
            ui.link(get_base_name(shape.id), build_url("/shape", id=shape.id)).classes("title")
            facts = filter(None, [shape.id.rpartition("/")[0], shape.dimensions])
            ui.label(" · ".join(facts)).classes("muted")
            status = f"Labelled {shape.label}" if shape.label else "Unlabelled"
            ui.label(f"{status} · {item.reason}").classes("reason")
        with self._buttons.clear():
            for number, (label, probability) in enumerate(self._choices, 1):
                with _create_button("current" * (label == shape.label)) as button:
                    ui.label(str(number)).classes("key")
                    ui.label(label).classes("choice-label")
                    ui.label("" if probability is None else f"{probability:.0%}").classes("muted")
                button.on("click", partial(self._on_text, label), args=[])

    async def _on_key(self, key: str) -> None:
        if key == "u":
            return await self.tab.undo_edit()
        async with self.tab.lock:
            if key.startswith("arrow"):
                await self._show_item(self._index + (1 if key == "arrowright" else -1))
            elif (number := 1 if key == "enter" else int(key)) <= len(self._choices):
                await self._apply_label(self._choices[number - 1].label)

    async def _on_text(self, label: str) -> None:
        async with self.tab.lock:
            if label.strip():
                await self._apply_label(label)

    async def _apply_label(self, label: str) -> None:
        if self._index < len(self._items) and await self.tab.set_label(
            self._items[self._index].id, label
        ):
            await self._show_item(self._index + 1)

    async def _go_to(self, index: int) -> None:
        async with self.tab.lock:
            await self._show_item(index)

    async def _on_undo(self, changes: list[Change]) -> None:
        ids = {change.id for change in changes}
        indices = (index for index, item in enumerate(self._items) if item.id in ids)
        await self._show_item(next(indices, self._index))


def _create_button(classes: str) -> ui.element:
    """A click does not focus it, so that Enter still means the first choice."""
    return create_box(classes, "button").on("mousedown", js_handler="(e) => e.preventDefault()")
