"""The undo and retrain buttons, with the number of new labels and the progress of a training."""

from contextlib import suppress

from nicegui import run, ui

from ...data.errors import MvpipeError
from ...data.messages import format_count
from ..results import StageResult
from .tab import Tab
from .widgets import JobProgress, create_box

POLL_INTERVAL = 0.5  # seconds


class TrainingPanel:
    def __init__(self, tab: Tab) -> None:
        self._tab, self._session = tab, tab.session
        self._reported_job = None if self._session.is_training else self._session.training
        with create_box("training"):
            self._status = ui.label().classes("training-status")
            self._progress = JobProgress().set_visibility(False)
            self._undo = ui.button(icon="undo", on_click=tab.undo_edit)
            self._undo.props('flat round dense aria-label=Undo title="Undo the last label edit"')
            self._button = ui.button("Retrain", on_click=self._start_training)
            self._button.props("outline no-caps")
        ui.timer(POLL_INTERVAL, self._update_panel)

    async def _start_training(self) -> None:
        async with self._tab.lock:  # after any edit that was typed before the click
            if collection := self._session.collection:
                self._session.start_training(collection)
        await self._update_panel()

    async def _update_panel(self) -> None:
        job, is_training = self._session.training, self._session.is_training
        with suppress(MvpipeError, OSError):  # the page shows these errors
            collection = await self._tab.load_collection()
            pending_count = (await run.io_bound(collection.read_labels)).pending_count
            self._status.text = format_count(pending_count, "new label") if pending_count else ""
            self._button.text = "Retrain" if collection.model else "Train"
            if self._button.props.get("outline") == bool(pending_count):
                self._button.props.update(outline=not pending_count, unelevated=True)
        self._undo.enabled, self._button.enabled = bool(self._tab.history), not is_training
        self._status.visible, self._progress.visible = not is_training, is_training
        if job and is_training:
            self._progress.show_job(job)
        elif job and job is not self._reported_job:
            self._reported_job = job
            if job.result:
                self._tab.show_notification(_describe_model(job.result), duration=20)
            else:
                self._tab.show_notification(f"Training failed. {job.error}", is_error=True)


def _describe_model(result: StageResult) -> str:
    """Omit the test score: labels must not be chosen by their effect on it."""
    message = f"Model {result.id} is {'up to date' if result.cached else 'ready'}."
    if "accuracy" in result.validation:
        kind = "Cross-validated" if result.fold_count else "Validation"
        shapes = format_count(result.validation_count, "shape")
        message += f" {kind} accuracy: {result.validation['accuracy']:.1%} of {shapes}."
    return message
