"""Small elements that several pages use. A name or a label only ever becomes a text node."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

from nicegui import ui

from ..stages.browse import ShapeDetails
from .session import Job, report_error

STEP_NAMES = {
    "hash": "Checking files",
    "render": "Rendering",
    "extract": "Extracting features",
    "train": "Training",
    "measure": "Measuring meshes",
    "compare": "Comparing meshes",
}


class MeshViewer(ui.element, component="mesh_viewer.js"):
    def show_shape(self, details: ShapeDetails) -> None:
        shape = details.summary
        self.props.update(url=build_url("/mesh", id=shape.id), poster=get_image_url(shape.checksum))


class LabelInput(ui.element):
    """A native field, whose text only the browser changes: a reply cannot overwrite fast typing."""

    SCRIPT = """(event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.stopPropagation();
      if (event.key === "Enter") emit(event.target.value);
      event.target.value = event.target.defaultValue;
      event.target.blur();
    }"""

    def __init__(self, text: str, placeholder: str, on_submit: Callable[[str], Any]) -> None:
        self._options, self._labels = ui.element("datalist"), list[str]()
        super().__init__("input")
        self.classes("label-input").props("aria-label=Label autocomplete=off")
        self.props.update(defaultValue=text, placeholder=placeholder, list=self._options.html_id)
        self.on("keydown", lambda event: on_submit(event.args), js_handler=self.SCRIPT)

    def set_completions(self, labels: Iterable[str]) -> None:
        if (labels := sorted(filter(None, labels))) != self._labels:
            self._labels = labels
            with self._options.clear():
                for label in labels:
                    ui.element("option").props["value"] = label


class JobProgress(ui.element):
    def __init__(self) -> None:
        super().__init__()
        with self.classes("job-progress"):
            self._label = ui.label()
            self._bar = ui.linear_progress(show_value=False, size="6px").props("rounded")

    def show_job(self, job: Job[Any]) -> None:
        percentage = "…" if job.fraction is None else f" {job.fraction:.0%}"
        self._label.text = STEP_NAMES.get(job.step, "Working") + percentage
        self._bar.value = job.fraction or 0
        self._bar.props["indeterminate"] = job.fraction is None


def build_url(route: str, /, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"{route}?{query}" if query else route


def get_image_url(checksum: str, view: int | None = None) -> str:
    return build_url(f"/images/{checksum}", view=view)


def create_box(classes: str, tag: str = "div") -> ui.element:
    return ui.element(tag).classes(classes)


def create_image(url: str, description: str = "") -> ui.element:
    image = ui.element("img")
    image.props.update(src=url, alt=description)
    return image


def show_state(icon: str, title: str, advice: str = "") -> ui.element:
    """Show an empty or an error state. Backticks in `advice` enclose a command."""
    with create_box("state") as state:
        ui.icon(icon)
        ui.label(title).classes("state-title")
        show_advice(advice)
    return state


def show_advice(text: str) -> ui.element:
    with create_box("advice") as paragraph:
        for index, part in enumerate(text.split("`")):
            ui.label(part).classes("command" * (index % 2))
    return paragraph


def show_loading(title: str, advice: str = "") -> None:
    with create_box("state loading"):
        ui.spinner(size="36px")
        ui.label(title).classes("state-title")
        show_advice(advice)


@contextmanager
def show_errors(container: ui.element, title: str) -> Iterator[None]:
    """Replace the content of `container` with any error that the block raises."""
    try:
        yield
    except Exception as error:
        if not container.is_deleted:
            with container.clear():
                show_state("error_outline", title, report_error(error)).classes("error")


def show_views(details: ShapeDetails, max_count: int | None = None) -> None:
    """Show the views, each with its attention weight if the head has one."""
    weights = details.output.attention if details.output else None
    with create_box("views"):
        for view in range(details.view_count)[:max_count]:
            with create_box("view"):
                create_image(get_image_url(details.summary.checksum, view), f"View {view + 1}")
                if weights:
                    show_bar(weights[view] / max(weights))
                    ui.label(f"{weights[view]:.0%}").classes("attention")


def show_bar(fraction: float) -> None:
    create_box("bar").style(f"--fraction: {fraction:.3f}")
