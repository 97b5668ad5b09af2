"""Reusable subprocesses that isolate crashes and enforce timeouts.

They are not started through `multiprocessing` or loky, because a Dask worker is a daemonic process,
which may not have such children, and because a script must not need a `__main__` guard.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import Pipe
from typing import Any, NamedTuple

from ...data.errors import MvpipeError

type ProgressCallback = Callable[[int, int], None]

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "LP_NUM_THREADS", "NUMBA_NUM_THREADS")
MAX_TIMEOUT = 1e6  # seconds; `poll` rejects much larger values
# Subprocesses are killed, so the resource tracker must remove their libraries' semaphores.
LEAK_WARNING_FILTER = "ignore:resource_tracker:UserWarning"


class CrashError(MvpipeError):
    """A subprocess exited, or exceeded its timeout. The message continues a subject."""


class TerminatedError(MvpipeError):
    """The pool was closed during a call."""


class Role(NamedTuple):
    """A subprocess is reused only for an equal role, so libraries that conflict never share one."""

    name: str
    thread_count: int = 1
    gpu_uuid: str | None = None


class Subprocess:
    def __init__(self, role: Role) -> None:
        self.role = role
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()  # so that `close` cannot miss a process that is starting

    def call[T](
        self,
        function: Callable[..., T],
        *arguments: Any,
        on_progress: ProgressCallback | None = None,
    ) -> T:
        (result,) = self.map(function, [arguments], on_progress=on_progress)
        if isinstance(result, Exception):
            raise result
        return result

    def map[T](
        self,
        function: Callable[..., T],
        argument_tuples: Sequence[tuple[Any, ...]],
        *,
        timeout: float | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> list[T | Exception]:
        """Return the result or the exception of each call. `timeout` applies to each call.

        A call is retried once if the process exits; the second exit makes its result a CrashError.
        """
        results: list[Any] = []
        crashed_index = None
        while len(results) < len(argument_tuples):
            self.start()
            try:
                self._connection.send((function, argument_tuples[len(results) :]))
                while len(results) < len(argument_tuples):
                    results.append(self._receive_result(timeout, on_progress))
            except TimeoutError:
                self._kill_process()
                results.append(CrashError(f"took more than {timeout:g} s. Raise --timeout"))
            except (EOFError, OSError):
                status = self._kill_process()
                hint = ", perhaps for lack of memory" if status == -9 else ""
                if crashed_index == len(results) and not self._closed:
                    message = f"crashed its process twice (exit status {status}){hint}"
                    results.append(CrashError(message))
                else:
                    crashed_index = len(results)
            except BaseException:
                self._kill_process()  # or the next call would receive this one's results
                raise
        return results

    def start(self) -> None:
        """Start the process unless it is running."""
        with self._lock:
            if self._closed:
                raise TerminatedError("The task was cancelled.")
            if self._process and self._process.poll() is None:
                return
            self._connection, child_end = Pipe()
            with child_end:
                descriptor = child_end.fileno()
                if sys.platform == "win32":
                    import msvcrt

                    descriptor = msvcrt.open_osfhandle(descriptor, 0)
                program = f"from {__package__}.subprocess_main import main; main()"
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-W", LEAK_WARNING_FILTER, "-c", program],
                    stdin=descriptor,
                    env=self._create_environment(),
                    process_group=0,  # Ctrl-C reaches only the parent, which then closes the pool
                )

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._kill_process()

    def _receive_result(self, timeout: float | None, on_progress: ProgressCallback | None) -> Any:
        active_timeout = None
        while self._connection.poll(active_timeout):
            kind, value = self._connection.recv()
            if kind == "result":
                return value
            if kind == "timer":
                active_timeout = min(timeout, MAX_TIMEOUT) if timeout and value else None
            elif on_progress:
                on_progress(*value)
        raise TimeoutError

    def _kill_process(self) -> int:
        """Return the exit status."""
        if self._process is None:
            return 0
        self._process.kill()
        return self._process.wait()

    def _create_environment(self) -> dict[str, str]:
        return {
            "GOMP_SPINCOUNT": "3000",  # an idle OpenMP thread soon yields its core to other tasks
            **os.environ,
            **dict.fromkeys(THREAD_VARIABLES, str(self.role.thread_count)),
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path),
            **({"CUDA_VISIBLE_DEVICES": self.role.gpu_uuid} if self.role.gpu_uuid else {}),
        }


class SubprocessPool:
    def __init__(self) -> None:
        self._idle: list[Subprocess] = []
        self._busy: set[Subprocess] = set()
        self._closed = False
        self._lock = threading.Lock()

    @contextmanager
    def acquire_process(self, role: Role) -> Iterator[Subprocess]:
        """Yield an idle subprocess of `role`, or else a new one."""
        with self._lock:
            if self._closed:
                raise TerminatedError("The task was cancelled.")
            process = next((idle for idle in self._idle if idle.role == role), Subprocess(role))
            self._idle = [idle for idle in self._idle if idle is not process]
            self._busy.add(process)
        try:
            yield process
        finally:
            with self._lock:
                self._busy.discard(process)
                self._idle.append(process)

    def terminate_idle_processes(self, role_name: str) -> None:
        with self._lock:
            processes = [idle for idle in self._idle if idle.role.name == role_name]
            self._idle = [idle for idle in self._idle if idle not in processes]
        for process in processes:
            process.close()

    def close(self) -> None:
        """Kill every subprocess. Running and later calls raise TerminatedError."""
        with self._lock:
            self._closed = True
            processes = [*self._idle, *self._busy]
        for process in processes:
            process.close()
