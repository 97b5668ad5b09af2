"""The state of one browser tab: its label edits, with their undo history."""

import asyncio
from collections.abc import Awaitable, Callable

from nicegui import app, run, ui

from ..stages.browse import Collection
from ..stages.label import Change, set_label, undo_changes
from .session import Session, report_error


class Tab:
    def __init__(self, session: Session) -> None:
        self.session, self._client = session, ui.context.client
        self.lock = asyncio.Lock()  # fair, so key presses take effect in the order of typing
        self.history: list[list[Change]] = []  # the edits of this tab, oldest first
        self.previews: dict[str, str] = {}  # the blob URL of each uploaded picture, by upload id
        self.on_undo: Callable[[list[Change]], Awaitable[object]] | None = None

    async def wait_for_connection(self) -> None:
        """Also load the history, which NiceGUI keeps in memory across a reload of the tab."""
        await self._client.connected()
        if self._client.has_socket_connection:
            self.history = app.storage.tab.setdefault("history", [])

    @property
    def recent_labels(self) -> list[str]:
        return [changes[0].after for changes in reversed(self.history)]

    async def load_collection(self) -> Collection:
        return await run.io_bound(self.session.load_collection)

    async def set_label(self, id: str, label: str | None) -> bool:
        """Return whether the label was saved. The caller holds `lock`."""
        try:
            changes = await run.io_bound(set_label, await self.load_collection(), id, label)
        except Exception as error:
            self.show_notification(f"The label was not saved. {report_error(error)}", is_error=True)
            return False
        if changes:
            self.history.append(changes)
        return True

    async def undo_edit(self) -> None:
        async with self.lock:
            if not self.history:
                return self.show_notification("This tab has no edit to undo.")
            changes = list(self.history.pop())
            try:
                await run.io_bound(undo_changes, await self.load_collection(), changes)
            except Exception as error:
                return self.show_notification(f"Not undone. {report_error(error)}", is_error=True)
            if self.on_undo:
                await self.on_undo(changes)
            self.show_notification(f"{changes[0].id} is {changes[0].before or 'unlabelled'} again.")

    def show_notification(
        self, message: str, *, is_error: bool = False, duration: float = 3
    ) -> None:
        """`duration` is in seconds. An error stays until it is closed."""
        with self._client:
            ui.notify(
                message,
                position="bottom-right",
                type="negative" if is_error else None,
                close_button=is_error and "Close",
                timeout=0 if is_error else 1000 * duration,
            )
