"""The main loop of a `Subprocess`: it runs the calls that its parent sends, until that exits."""

import ctypes
import errno
import os
import pickle
import queue
import re
import signal
import sys
import threading
import time
import traceback
from functools import cache
from multiprocessing import connection
from typing import Any

from ...data.errors import MvpipeError

# How native libraries report a failed write. OpenVINO reports only the last of these.
DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File too large|iostream error")
PR_SET_PDEATHSIG = 1

_parent: Any = None
_last_progress_time = 0.0


def report_progress(done: int, total: int) -> None:
    """Send the progress of the current call to the parent, at most four times a second."""
    global _last_progress_time
    if time.monotonic() - _last_progress_time > 0.25:
        _last_progress_time = time.monotonic()
        _send_message("progress", (done, total))


@cache
def exclude_compilation_from_timeout() -> None:
    """From now on, stop the parent's timer while Numba compiles, and restart it afterwards."""
    from numba.core import event

    class CompilationListener(event.Listener):
        depth = 0

        def on_start(self, event: object) -> None:
            self.depth += 1
            _send_message("timer", False)

        def on_end(self, event: object) -> None:
            self.depth -= 1
            _send_message("timer", self.depth == 0)

    event.register("numba:compiler_lock", CompilationListener())


def main() -> None:
    global _parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":  # exit with the parent even while native code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform == "win32":
        import msvcrt

        _parent = connection.PipeConnection(msvcrt.get_osfhandle(os.dup(0)))
    else:
        _parent = connection.Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what libraries print must not mix with the command's results
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive_requests, args=(requests,), daemon=True).start()
    while True:
        function, argument_tuples = pickle.loads(requests.get())
        for arguments in argument_tuples:
            _send_message("timer", True)  # start-up and imports are not timed
            try:
                _send_message("result", function(*arguments))
            except Exception as error:
                _send_message("result", _convert_error(error))


def _receive_requests(requests: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            requests.put(_parent.recv_bytes())
    finally:
        os._exit(0)


def _send_message(kind: str, value: Any) -> None:
    try:
        if _parent:
            _parent.send((kind, value))
    except ConnectionError:
        os._exit(0)


def _convert_error(error: Exception) -> Exception:
    """Return `error` in a class that the parent has imported, with its traceback as a note."""
    note = "".join(traceback.format_exception(error))
    if not isinstance(error, OSError | MvpipeError) and DISK_FULL.search(str(error)):
        error = OSError(errno.ENOSPC, str(error).strip().splitlines()[-1])
    elif type(error).__module__.partition(".")[0] not in ("builtins", "mvpipe"):
        error_class = MemoryError if "out of memory" in str(error).lower() else RuntimeError
        error = error_class(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error
