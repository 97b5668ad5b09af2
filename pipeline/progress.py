"""The logger and the progress bars. Both write to stderr."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from tqdm import tqdm

type ProgressListener = Callable[[str, float, float | None], None]  # label, done, total

_thread_state = threading.local()


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, and writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        has_bar = _is_interactive() and "tqdm" in sys.modules
        write = _get_bar_class().write if has_bar else print
        write(escape_control_characters(self.format(record)), file=sys.stderr)


logger = logging.getLogger("mvpipe")
logger.addHandler(_StderrHandler())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False


class ProgressBar:
    """A context manager that shows a bar for slow work, or logs twice a minute without a terminal.

    `options` are those of tqdm, which is imported at the first update.
    """

    def __init__(self, label: str, total: int | None = None, **options: Any) -> None:
        self._options = {"desc": label, "total": total, "unit": " shapes", **options}
        self._listener: ProgressListener | None = getattr(_thread_state, "listener", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_bar" in vars(self):
            self._bar.close()

    def add_progress(self, count: float = 1) -> None:
        self._bar.update(count)
        if self._listener:
            self._listener(self._options["desc"], self._bar.n, self._bar.total)

    def set_progress(self, done: float, total: float) -> None:
        self._bar.total = total
        self.add_progress(done - self._bar.n)

    @cached_property
    def _bar(self) -> "tqdm":
        interval = 0.2 if _is_interactive() else 30
        timing = {"delay": interval + 0.3, "mininterval": interval, "maxinterval": 30}
        return _get_bar_class()(leave=False, smoothing=0.05, **timing, **self._options)


@contextmanager
def observe_progress(listener: ProgressListener) -> Iterator[None]:
    """Call `listener`, from any thread, at each update of a bar that this thread creates."""
    _thread_state.listener = listener
    try:
        yield
    finally:
        _thread_state.listener = None


@cache
def _get_bar_class() -> "type[tqdm]":
    from tqdm import tqdm

    class Bar(tqdm):
        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if _is_interactive():
                super().display(msg, pos)
            elif msg is None:
                logger.info(str(self))

    Bar.set_lock(threading.RLock())  # the default lock starts a resource tracker process
    return Bar


def _is_interactive() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def escape_control_characters(text: str) -> str:
    """A file name may contain control characters, which a terminal would interpret."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
