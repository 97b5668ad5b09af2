"""The state that all tabs share: the collection, the uploads and the background jobs."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...data.errors import MvpipeError
from ..progress import ProgressListener, logger
from ..results import StageResult
from ..stages.browse import Collection, open_collection
from ..stages.explore import Duplicates, find_duplicate_groups
from ..stages.retrain import retrain_model
from .uploads import Uploads


class Job[R]:
    """A call on its own thread, which continues if its tab is closed."""

    def __init__(
        self, function: Callable[[Collection, ProgressListener], R], source: Collection
    ) -> None:
        self.collection, self.is_running = source, True
        self.step, self.fraction = "", None
        self.result: R | None = None
        self.error = ""
        threading.Thread(target=self._run, args=(function,), daemon=True).start()

    def _run(self, function: Callable[[Collection, ProgressListener], R]) -> None:
        try:
            self.result = function(self.collection, self._set_progress)
        except Exception as error:
            self.error = report_error(error)
        self.is_running = False

    def _set_progress(self, step: str, done: float, total: float | None) -> None:
        self.step, self.fraction = step, done / total if total else None


class Session:
    def __init__(self, workspace: Path, upload_directory: Path) -> None:
        self._workspace, self._lock = workspace, threading.Lock()
        self.uploads = Uploads(upload_directory)
        self.collection: Collection | None = None
        self.training: Job[StageResult] | None = None
        self.duplicates: Job[list[Duplicates]] | None = None

    @property
    def is_training(self) -> bool:
        return bool(self.training and self.training.is_running)

    def load_collection(self) -> Collection:
        """Follow the workspace's latest artifacts, except those of an unfinished training."""
        with self._lock:
            if not (self.collection and self.is_training):
                self.collection = open_collection(self._workspace, self.collection)
            return self.collection

    def start_training(self, collection: Collection) -> None:
        if not self.is_training:
            self.training = Job(retrain_model, collection)

    def get_duplicates_job(self, collection: Collection) -> Job[list[Duplicates]] | None:
        """Return the job for the meshes of `collection`, whatever their labels were then."""
        job, table = self.duplicates, collection.table
        previous = job and job.collection.table
        return (
            job if previous and (previous.ids, previous.keys) == (table.ids, table.keys) else None
        )

    def start_duplicates_job(self, collection: Collection) -> Job[list[Duplicates]]:
        if not (job := self.get_duplicates_job(collection)) or job.error:
            job = self.duplicates = Job(find_duplicate_groups, collection)
        return job

    def warm_up(self) -> None:
        """Load the collection and list its dataset. A page reports any error when it recurs."""
        with suppress(MvpipeError, OSError):
            _ = self.load_collection().shapes


def report_error(error: Exception) -> str:
    """Return the message for a page. Log the traceback of an error that a user cannot act on."""
    if isinstance(error, MvpipeError | OSError):
        return str(error)
    logger.error("A page raised an unexpected error.", exc_info=error)
    return f"{type(error).__name__}: {error}. The terminal of `mvpipe serve` has the traceback."
