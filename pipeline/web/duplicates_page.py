"""Groups of duplicates side by side, with each member's deviation from the first."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Any

from nicegui import run, ui

from ...data.errors import MvpipeError
from ...data.messages import format_count
from ..stages.explore import Duplicates, compare_shapes
from .page import Page
from .session import Job
from .shape_grid import ShapeGrid
from .widgets import JobProgress, build_url, create_box, show_state

GROUPS_PER_PAGE = 12
PREVIEW_COUNT = 4  # members of a group that the list shows
POLL_INTERVAL = 0.3  # seconds
KINDS = {
    "": "All",
    "same": "Same part",
    "variants": "Variants",
    "splits": "In train and test",
}


class DuplicatesPage(Page):
    async def build(self) -> None:
        session = self.tab.session
        job = session.get_duplicates_job(self.collection)
        if not (job or self.collection.is_library or "start" in self.parameters):
            meshes = format_count(len(self.collection.table), "mesh")
            advice = f"This reads and measures {meshes}, once. You can browse in the meantime."
            with show_state("content_copy", "Find files that hold the same part", advice):
                button = ui.button("Find duplicates").props("unelevated no-caps")
                button.on_click(lambda: ui.navigate.to("/duplicates?start=1"))
            return
        groups = await self._wait_for_groups(session.start_duplicates_job(self.collection))
        if not groups:
            advice = "`mvpipe search --duplicates --tolerance 0.5` also finds near copies."
            show_state("check_circle_outline", "There are no duplicates", advice)
            return
        if selected := [
            group for group in groups if str(group.group) == self.parameters.get("group")
        ]:
            await self._show_groups(selected, None)
        else:
            await self._show_list(groups)

    async def _wait_for_groups(self, job: Job[list[Duplicates]]) -> list[Duplicates]:
        advice = "You can browse in the meantime."
        with show_state("content_copy", "Finding duplicates", advice) as state:
            progress = JobProgress()
        while job.is_running:
            progress.show_job(job)
            await asyncio.sleep(POLL_INTERVAL)
        state.delete()
        if job.result is None:
            raise MvpipeError(job.error)
        return job.result

    async def _show_list(self, groups: list[Duplicates]) -> None:
        kind, page_text = self.parameters.get("kind", ""), self.parameters.get("page", "")
        counts = Counter(name for group in groups for name in _list_kinds(group))
        groups = [group for group in groups if kind in _list_kinds(group)]
        page_count = -(-len(groups) // GROUPS_PER_PAGE)
        page = min(int(page_text), page_count) if page_text.isdecimal() and int(page_text) else 1
        with create_box("toolbar"):
            with create_box("tabs"):
                for name, text in KINDS.items():
                    link = ui.link(
                        f"{text} ({counts[name]:,})", build_url("/duplicates", kind=name)
                    )
                    link.classes("active" * (name == kind))
            if page_count > 1:
                pages = ui.pagination(1, page_count, direction_links=True, value=page)
                pages.props("max-pages=7 boundary-numbers").classes("count").on_value_change(
                    lambda e: ui.navigate.to(build_url("/duplicates", kind=kind, page=e.value))
                )
        if not groups:
            show_state("filter_alt_off", "No group is of this kind", "Choose another kind above.")
        await self._show_groups(
            groups[(page - 1) * GROUPS_PER_PAGE :][:GROUPS_PER_PAGE], PREVIEW_COUNT
        )

    async def _show_groups(self, groups: list[Duplicates], member_count: int | None) -> None:
        comparisons = []
        with create_box("groups" if member_count else "single-group"):
            for group in groups:
                first, *others = _list_members(group)[:member_count]
                notes = {first["id"]: "reference"} | {shape["id"]: "comparing…" for shape in others}
                with create_box("card group"):
                    _show_heading(group, is_complete=len(notes) == len(group.shapes))
                    grid = ShapeGrid(self.collection, list(notes), notes)
                    grid.props.update({"compact": True, "note-lines": 2})
                await grid.load_window()
                comparisons += [(grid, first["id"], shape["id"]) for shape in others]
        for grid, first_id, id in comparisons:
            await grid.set_note(id, await self._describe_deviation(first_id, id))

    async def _describe_deviation(self, first_id: str, id: str) -> str:
        try:
            deviation = await run.io_bound(compare_shapes, self.collection, first_id, id)
        except MvpipeError as error:
            return f"not compared:\n{error}"
        scale = f" ×{deviation.scale:.3g}" * (deviation.relation == "scaled")
        unit = " mm" * (deviation.has_unit or self.collection.is_library)
        return f"{deviation.relation}{scale}\ndeviation {round(deviation.distance, 4):.3g}{unit}"


def _list_kinds(group: Duplicates) -> list[str]:
    return ["", "same" if group.same_size else "variants"] + ["splits"] * group.spans_splits


def _list_members(group: Duplicates) -> list[Mapping[str, Any]]:
    """Put one file of each part first, so that a preview shows how the parts differ."""
    first_files = {shape["size"]: shape for shape in reversed(group.shapes)}
    return sorted(group.shapes, key=lambda shape: shape is not first_files[shape["size"]])


def _show_heading(group: Duplicates, is_complete: bool) -> None:
    with create_box("group-heading"):
        ui.label(group.kind.capitalize()).classes("heading")
        if group.note:
            ui.label(group.note).classes("badge")
        files = format_count(len(group.shapes), "file")
        if is_complete:
            ui.label(files).classes("count")
        else:
            ui.link(f"All {files}", build_url("/duplicates", group=group.group)).classes("count")
