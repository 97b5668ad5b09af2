"""What surrounds every page: the navigation, the search box, and the router."""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from nicegui import PageArguments, app, ui
from nicegui.events import GenericEventArguments

from ..stages.explore import QUERY_SUFFIXES
from .duplicates_page import DuplicatesPage
from .gallery_page import GalleryPage
from .guard import MAX_BODY_BYTES, describe_oversized_upload
from .label_page import LabelPage
from .session import Session
from .shape_page import ShapePage
from .tab import Tab
from .training_panel import TrainingPanel
from .widgets import build_url, create_box, show_errors, show_loading

PAGES = {"/": GalleryPage, "/shape": ShapePage, "/duplicates": DuplicatesPage, "/label": LabelPage}
LINKS = {"/": "Gallery", "/duplicates": "Duplicates", "/label": "Label"}
STYLE_SHEET = Path(__file__).with_name("style.css")
HEAD_SCRIPT = """<script>
{  // The cookie has the token now, so it need not stay in the address bar or the history.
  const url = new URL(location);
  url.searchParams.delete("token");
  history.replaceState(history.state, "", url);
}
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.tagName === "INPUT") return;
  event.preventDefault();
  document.querySelector(".search-box input[type=text]").select();
});
</script>"""


class FileDrop(ui.element, component="file_drop.js"):
    def __init__(self) -> None:
        super().__init__()
        self.props.update({"accept": ",".join(sorted(QUERY_SUFFIXES)), "max-bytes": MAX_BODY_BYTES})


class Shell:
    def __init__(self, session: Session) -> None:
        self._tab, router = Tab(session), ui.context.client.sub_pages_router
        with create_box("top-bar", "header"):
            with ui.link(target="/").classes("brand"):
                ui.label("mvpipe")
                self._dataset_name = ui.label().classes("dataset")
            with ui.element("nav"):
                self._links = {path: ui.link(text, path) for path, text in LINKS.items()}
            self._search_box = self._create_search_box()
            TrainingPanel(self._tab)
        self._pages = ui.sub_pages(dict.fromkeys(PAGES, self._build_page))
        self._show_location(router.current_path)
        router.on_path_changed(self._show_location)
        # The gallery rewrites its address, so the router cannot tell whether a page is current.
        router.on_path_changed(lambda _: self._pages.refresh())

    async def _build_page(self, arguments: PageArguments) -> None:
        self._tab.on_undo = None
        with create_box("page", "main") as page, show_errors(page, "This page cannot be shown"):
            show_loading("Opening the workspace…")
            await self._tab.wait_for_connection()
            collection = await self._tab.load_collection()
            self._dataset_name.text = dataset_name = collection.artifact.metadata.dataset
            ui.page_title(f"{dataset_name} · mvpipe")
            page.clear()
            await PAGES[arguments.path](self._tab, collection, arguments.query_parameters).build()

    def _show_location(self, location: str) -> None:
        url = urlsplit(location)
        self._search_box.value = parse_qs(url.query).get("q", [""])[0]
        for path, link in self._links.items():
            link.classes(replace="active" * (path == url.path))

    def _create_search_box(self) -> ui.input:
        field = ui.input(placeholder="Search by text, or drop a mesh or a picture")
        field.props("dense outlined rounded aria-label=Search").classes("search-box")
        field.on("keydown.enter", self._on_text, js_handler="(event) => emit(event.target.value)")
        with field.add_slot("prepend"):
            ui.icon("search")
        with field.add_slot("append"):
            drop = FileDrop().on("uploaded", self._on_upload)
        drop.on("failed", lambda event: self._tab.show_notification(event.args, is_error=True))
        drop.on(
            "oversized",
            lambda e: self._tab.show_notification(describe_oversized_upload(e.args), is_error=True),
        )
        return field

    def _on_text(self, event: GenericEventArguments) -> None:
        ui.navigate.to(build_url("/", q=event.args.strip() or None))

    def _on_upload(self, event: GenericEventArguments) -> None:
        upload_id, self._tab.previews[upload_id] = event.args
        ui.navigate.to(build_url("/", upload=upload_id))


def register_pages(session: Session) -> None:
    def build_shell() -> None:
        Shell(session)

    app.colors(primary="#0072b2", negative="#c0311f")
    ui.add_head_html(f"<style>{STYLE_SHEET.read_text('utf-8')}</style>{HEAD_SCRIPT}", shared=True)
    for path in PAGES:
        ui.page(path)(build_shell)
