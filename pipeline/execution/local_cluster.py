"""The default cluster: a Dask scheduler and workers inside the command's own process."""

import logging
import warnings
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .machine import WorkerInfo, count_cores, count_default_workers, get_worker_info
from .subprocess_pool import SubprocessPool
from .worker import WorkerSession

if TYPE_CHECKING:
    from distributed import Client

# Only the dashboard reads these samplers, and by default they take a tenth of a core.
DASK_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


class LocalCluster:
    """It opens no port, and starts when its client is first used."""

    def __init__(self, name: str, directory: Path, device: str, worker_count: int | None) -> None:
        self._name, self._directory, self._worker_count = name, directory, worker_count
        self._info = get_worker_info(device)
        self._pool = SubprocessPool()
        self._exit_stack = ExitStack()

    def get_hardware(self) -> dict[str, WorkerInfo]:
        """Unlike `get_workers`, this does not import Dask."""
        return {"local": self._info}

    def get_workers(self) -> dict[str, WorkerInfo]:
        """Each GPU has its own worker, since a task that waits for a resource blocks its worker."""
        info = self._info._replace(core_count=count_cores())
        slot_count = self._worker_count or count_default_workers()
        workers = {gpu.uuid: info._replace(gpus=[gpu]) for gpu in info.gpus}
        return workers | {"cpu": info._replace(gpus=[], cpu_slot_count=slot_count)}

    @cached_property
    def client(self) -> "Client":
        import dask.config
        from distributed import Client, Scheduler, SpecCluster, Worker

        from .plugins import create_worker_plugin, ignore_abandoned_timers

        def create_spec(base: type, **options: Any) -> dict[str, Any]:
            portless = type(base.__name__, (base,), {"start_http_server": lambda *_, **__: None})
            return {
                "cls": portless,
                "options": {"protocol": "inproc://", "dashboard": False, **options},
            }

        workers = {}
        for name, info in self.get_workers().items():
            session = WorkerSession(self._directory, info, self._pool)
            plugin = create_worker_plugin(self._name, lambda _, session=session: session)
            options = {
                "nthreads": info.cpu_slot_count or 1,
                "resources": info.get_resources(self._name),
            }
            workers[name] = create_spec(Worker, memory_limit=0, plugins=(plugin,), **options)
        with dask.config.set(DASK_CONFIG), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Couldn't detect a suitable IP address")
            silence: Any = logging.CRITICAL
            cluster = SpecCluster(workers, create_spec(Scheduler), silence_logs=silence)
        self._exit_stack.enter_context(cluster)
        client = self._exit_stack.enter_context(Client(cluster, set_as_default=False))
        ignore_abandoned_timers(client)
        return client

    def require_path(self, path: str) -> None:
        """Local workers see every path."""

    def translate_errors(self) -> AbstractContextManager[None]:
        return nullcontext()

    def terminate_idle_processes(self, role_name: str) -> None:
        self._pool.terminate_idle_processes(role_name)

    def close(self) -> None:
        with self._exit_stack:
            self._pool.close()
