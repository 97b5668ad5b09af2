"""The worker's side of a command: its subprocesses and GPUs, and the wrapper that runs a task."""

import os
import pickle
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ...data.errors import MvpipeError
from ...data.files import read_json
from .machine import WorkerInfo, count_cores, get_software_versions, get_worker_info
from .subprocess_pool import Role, Subprocess, SubprocessPool

MAX_ATTEMPTS = 3
REQUIRED_PATHS_FILE = "required-paths.json"


class KilledWorkerError(MvpipeError):
    """A task was running each time that its worker died."""


class WorkerSession:
    """One command's state on one worker. `directory` is the command's own, in the workspace."""

    def __init__(self, directory: Path, info: WorkerInfo, pool: SubprocessPool) -> None:
        self.directory, self.info, self.pool = directory, info, pool
        self.exit_stack = ExitStack()
        self.exit_stack.callback(pool.close)
        self._free_gpus = list(info.gpus)
        self._gpu_lock, self._retry_lock = threading.Lock(), threading.Lock()

    @contextmanager
    def acquire_gpu(self, name: str) -> Iterator[str]:
        """Yield the UUID of a free GPU. The task's Dask resource guarantees that there is one."""
        with self._gpu_lock:
            self._free_gpus.remove(gpu := next(g for g in self._free_gpus if g.name == name))
        try:
            yield gpu.uuid
        finally:
            self._free_gpus.append(gpu)

    @contextmanager
    def count_attempt(self, task_id: str, task_name: str) -> Iterator[None]:
        """Count the attempts that never finish, in a file that outlives the worker.

        Dask's own count also blames every task that was merely assigned to the worker. Retries run
        one at a time, so a task that only ran beside the faulty one is not blamed again.
        """
        path = self.directory / task_id
        with self._retry_lock if path.exists() else nullcontext():
            with path.open("ab") as file:
                if file.tell() >= MAX_ATTEMPTS:
                    raise KilledWorkerError(f"The task {task_name} killed {MAX_ATTEMPTS} workers.")
                file.write(b".")
            try:
                yield
            finally:
                path.unlink(missing_ok=True)


def open_remote_session(
    directory: Path, device: str, versions: dict[str, str], thread_count: int
) -> WorkerSession:
    """Claim the unclaimed GPUs, one per thread. Raise MvpipeError if this worker is unsuitable."""
    if reason := get_incompatibility_reason(directory, versions):
        raise MvpipeError(reason)
    info, gpus, locks = get_worker_info(device), [], ExitStack()
    for gpu in info.gpus:
        with suppress(Timeout):
            if len(gpus) < thread_count:
                locks.enter_context(FileLock(directory / gpu.uuid, timeout=0, thread_local=False))
                gpus.append(gpu)
    slot_count = max(1, thread_count - len(gpus))
    info = info._replace(gpus=gpus, cpu_slot_count=slot_count, core_count=count_cores())
    session = WorkerSession(directory, info, SubprocessPool())
    session.exit_stack.push(locks)
    return session


def get_incompatibility_reason(directory: Path, versions: dict[str, str]) -> str:
    """Return why this worker cannot run the command's tasks, or "" if it can."""
    if not os.access(directory / REQUIRED_PATHS_FILE, os.R_OK):
        return f"cannot see the workspace {directory.parents[1]}"
    for path in read_json(directory / REQUIRED_PATHS_FILE):
        if not os.access(path, os.R_OK):
            return f"cannot see {path}"
    installed = get_software_versions()
    for name, expected in versions.items():
        if (actual := installed.get(name)) != expected:
            return f"has {name} {actual}, not {expected}" if actual else f"lacks {name}"
    return ""


class TaskContext(NamedTuple):
    """The first argument of every task function."""

    session: WorkerSession
    gpu_uuid: str | None
    report_progress: Callable[[int, int], None]

    def acquire_process(
        self, role: str, thread_count: int = 1
    ) -> AbstractContextManager[Subprocess]:
        return self.session.pool.acquire_process(Role(role, thread_count, self.gpu_uuid))


class TaskCall:
    """The callable that Dask runs. Its arguments are packed, so Dask does not traverse them."""

    def __init__(
        self,
        session_name: str,
        task_id: str,
        name: str,
        gpu_name: str | None,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
    ) -> None:
        self.session_name, self.id, self.name, self.gpu_name = session_name, task_id, name, gpu_name
        self._payload = zlib.compress(pickle.dumps((function, arguments)), 1)

    def __call__(self, *dependency_results: Any) -> Any:
        from distributed import get_worker

        worker: Any = get_worker()
        session: WorkerSession = worker.plugins[self.session_name].session
        function, arguments = pickle.loads(zlib.decompress(self._payload))

        def report_progress(done: int, total: int) -> None:
            worker.log_event(self.session_name, [self.id, done, total])

        gpu = session.acquire_gpu(self.gpu_name) if self.gpu_name else nullcontext()
        with session.count_attempt(self.id, self.name), gpu as gpu_uuid:
            context = TaskContext(session, gpu_uuid, report_progress)
            return function(context, *arguments, *dependency_results)
