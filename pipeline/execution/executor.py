"""Submits tasks to Dask as futures, with dependencies, resources and priorities."""

import queue
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.errors import MvpipeError
from ..progress import logger
from .local_cluster import LocalCluster
from .subprocess_pool import CrashError, ProgressCallback, TerminatedError
from .worker import KilledWorkerError, TaskCall

if TYPE_CHECKING:
    from distributed import Future

POLL_SECONDS = 1.0
PAUSE_TIMEOUT_SECONDS = 60.0
MAX_WORKER_LOSSES = 20  # per task, whatever caused them
SHARD_SIZE = 64


class Priority(IntEnum):
    LOW = 0
    NORMAL = 1
    HIGH = 2


@dataclass(eq=False)
class Task:
    call: TaskCall
    dependencies: Sequence["Task"]
    resources: dict[str, float]
    priority: int
    on_result: Callable[[Any], object] | None
    on_progress: ProgressCallback | None
    future: "Future | None" = None  # None once the task has finished
    result: Any = None
    error: KilledWorkerError | None = None
    loss_count: int = 0


class Executor:
    def __init__(
        self, directory: Path, worker_count: int | None, scheduler: str | None, device: str
    ) -> None:
        """`directory` is the command's own, in the workspace. `device` is the requested device."""
        self._name = f"mvpipe-{uuid.uuid4().hex[:12]}"
        if scheduler or _has_current_client():
            from .remote_cluster import RemoteCluster

            self.cluster = RemoteCluster(self._name, directory, device, scheduler)
        else:
            self.cluster = LocalCluster(self._name, directory, device, worker_count)
        self._requested_device = device
        self._pending: dict[str, Task] = {}
        self._finished: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()
        self._submitted_count = 0
        self._stranded: set[Any] = set()  # as of the last poll
        self._poll_time, self._blocked_since = 0.0, None

    @cached_property
    def device(self) -> str:
        """Where networks run: "cuda", "mps" or "cpu"."""
        workers = self.cluster.get_hardware().values()
        warnings = sorted({worker.warning for worker in workers} - {""})
        devices = {worker.device for worker in workers}
        if self._requested_device == "cuda" and "cuda" not in devices:
            reason = " ".join(warnings) or "No GPU was found."
            raise MvpipeError(f"--device cuda cannot be used. {reason} Try --device cpu.")
        for warning in warnings:
            logger.warning(warning)
        return next(device for device in ("cuda", "mps", "cpu") if device in devices)

    @cached_property
    def hardware(self) -> str:
        """The most common hardware of `device`. Networks run only on it, since it affects bits."""
        names = {
            address: [gpu.name for gpu in worker.gpus] if self.device == "cuda" else [worker.cpu]
            for address, worker in self.cluster.get_hardware().items()
        }
        ((hardware, _),) = Counter(sorted(n for ns in names.values() for n in ns)).most_common(1)
        if excluded := sorted(address for address in names if {*names[address]} - {hardware}):
            logger.warning(
                f"Networks run only on {hardware}, which excludes {', '.join(excluded)}."
            )
        return hardware

    def split_into_shards[T](self, items: Sequence[T], taper: bool = True) -> Iterator[Sequence[T]]:
        """With `taper`, the last shards are smaller, so that all workers finish together."""
        slot_count = sum(worker.cpu_slot_count for worker in self.cluster.get_workers().values())
        start = 0
        while start < len(items):
            size = max(4, (len(items) - start) // (2 * slot_count))
            size = min(size, SHARD_SIZE) if taper else SHARD_SIZE
            yield items[start : start + size]
            start += size

    def submit(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: Any,
        after: Sequence[Task] = (),
        uses_device: bool = False,
        priority: Priority = Priority.NORMAL,
        on_result: Callable[[Any], object] | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Task:
        """Run `function(task_context, *arguments, *results of after)`, possibly more than once.

        `name` identifies the task in errors. `on_result` is called by `wait_for`.
        """
        gpu_name = self.hardware if uses_device and self.device == "cuda" else None
        names = [gpu_name] if gpu_name else ["cpu", self.hardware] if uses_device else ["cpu"]
        resources: dict[str, float] = {f"{self._name}:{resource}": 1 for resource in names}
        self._submitted_count += 1
        task_id = f"{function.__name__}-{self._submitted_count}"
        call = TaskCall(self._name, task_id, name, gpu_name, function, arguments)
        rank = (priority << 32) - self._submitted_count  # first in, first out within a priority
        self._pending[task_id] = task = Task(call, after, resources, rank, on_result, on_progress)
        self._submit_future(task)
        return task

    def call(self, name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        task = self.submit(name, function, *arguments, priority=Priority.HIGH, **options)
        self.wait_for([task])
        return task.result

    def wait_for(self, tasks: Collection[Task]) -> None:
        """Raise a task's error at once; if a task kills its workers, let the others finish."""
        for task in tasks:
            while task.future:
                with suppress(queue.Empty):
                    self._collect_result(*self._finished.get(timeout=POLL_SECONDS))
                if time.monotonic() - self._poll_time > POLL_SECONDS:
                    with self.cluster.translate_errors():
                        self._resubmit_stranded_tasks()
                    self._poll_time = time.monotonic()
        if errors := dict.fromkeys(str(task.error) for task in tasks if task.error):
            raise KilledWorkerError(
                f"{' '.join(errors)} The other tasks finished. See the workers' logs, give them "
                "more memory, and repeat the command to resume."
            )

    def close(self) -> None:
        if "_client" in vars(self) and self._client.status == "running":
            with suppress(OSError):
                self._client.cancel([task.future for task in self._pending.values() if task.future])
                self._client.unsubscribe_topic(self._name)
        self._pending.clear()
        self.cluster.close()

    @cached_property
    def _client(self) -> Any:
        self.cluster.get_workers()
        self.cluster.client.subscribe_topic(self._name, self._on_progress)
        return self.cluster.client

    def _submit_future(self, task: Task) -> None:
        """Submit `task` under a new key, after any dependency whose future is lost."""
        for dependency in task.dependencies:
            if dependency.future and dependency.future.status == "cancelled":
                self._submit_future(dependency)
        inputs = [dependency.future or dependency.result for dependency in task.dependencies]
        key = f"{task.call.id}-{uuid.uuid4().hex}"
        with self.cluster.translate_errors():
            options = {"key": key, "resources": task.resources, "priority": task.priority}
            future = task.future = self._client.submit(task.call, *inputs, **options)
        future.add_done_callback(lambda _, id=task.call.id: self._finished.put((id, key)))

    def _collect_result(self, task_id: str, key: object) -> None:
        from distributed import KilledWorker

        task = self._pending.get(task_id)
        if not (task and task.future and task.future.key == key):
            return  # it has been resubmitted
        try:
            task.result = task.future.result(timeout=30)
        except (CancelledError, KilledWorker, TerminatedError, TimeoutError):
            task.loss_count += 1
            if task.loss_count <= MAX_WORKER_LOSSES:
                self._resubmit_task(task)
                return
            task.error = KilledWorkerError(f"The task {task.call.name} keeps losing its worker.")
        except KilledWorkerError as error:
            task.error = error
        except CrashError as error:
            message = f"The task {task.call.name} {error}. Repeat the command with fewer --workers."
            raise CrashError(message) from None
        del self._pending[task_id]
        task.future = None
        if task.on_result and not task.error:
            task.on_result(task.result)

    def _resubmit_task(self, task: Task) -> None:
        if error := next(filter(None, (other.error for other in task.dependencies)), None):
            task.error, task.future = error, None
            del self._pending[task.call.id]
            return
        with self.cluster.translate_errors():
            self._client.cancel(task.future)  # Dask cancels its dependents, which then resubmit
        self._submit_future(task)

    def _resubmit_stranded_tasks(self) -> None:
        """Dask leaves a task on a paused worker, and unassigned if its resource appears later."""
        if isinstance(self.cluster, LocalCluster):
            return
        is_paused = self.cluster.poll_workers()
        assigned = self._client.processing().items()
        healthy_keys = {
            key for address, keys in assigned if not is_paused.get(address) for key in keys
        }
        if any(is_paused.values()):
            healthy_keys |= {key for keys in self._client.call_stack().values() for key in keys}
        workers = self.cluster.get_workers()
        available = [
            workers[address].get_resources(self._name).keys()
            for address, paused in is_paused.items()
            if not paused
        ]
        ready = {
            task.future.key: task
            for task in self._pending.values()
            if task.future and not task.future.done()
            if not any(dependency.future for dependency in task.dependencies)
        }
        stranded = {
            key: task
            for key, task in ready.items()
            if key not in healthy_keys
            and any(task.resources.keys() <= names for names in available)
        }
        for key in stranded.keys() & self._stranded:  # one poll can race with the scheduler
            self._resubmit_task(stranded[key])
        self._stranded = set(stranded)
        is_blocked = bool(ready) and not stranded and healthy_keys.isdisjoint(ready)
        self._report_blocked(is_blocked, [address for address in is_paused if is_paused[address]])

    def _report_blocked(self, is_blocked: bool, paused: list[str]) -> None:
        if not is_blocked:
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = time.monotonic()
            logger.info("Waiting for a suitable Dask worker.")
        elif paused and time.monotonic() - self._blocked_since > PAUSE_TIMEOUT_SECONDS:
            raise MvpipeError(
                f"Worker {paused[0]} has been paused for memory for {PAUSE_TIMEOUT_SECONDS:g} s, "
                "and no other can take its tasks. Raise its --memory-limit, and repeat the command."
            )

    def _on_progress(self, event: tuple[float, list[Any]]) -> None:
        task_id, done, total = event[1]
        if (task := self._pending.get(task_id)) and task.on_progress:
            task.on_progress(done, total)


def _has_current_client() -> bool:
    with suppress(ValueError, KeyError):
        return sys.modules["distributed"].Client.current() is not None
    return False
