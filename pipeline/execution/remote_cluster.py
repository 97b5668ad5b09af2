"""An existing Dask cluster, whose workers are checked before they receive tasks."""

import logging
import pickle
import pkgutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client
from distributed.utils import silence_logging_cmgr

from ...data.errors import MvpipeError
from ...data.files import write_json
from ..progress import logger
from .machine import WorkerInfo, get_software_versions
from .plugins import DisconnectPlugin, create_worker_plugin, ignore_abandoned_timers
from .worker import REQUIRED_PATHS_FILE, get_incompatibility_reason, open_remote_session


class RemoteCluster:
    def __init__(self, name: str, directory: Path, device: str, address: str | None) -> None:
        """Without an `address`, use the caller's client and leave it open."""
        self._name, self._directory = name, directory
        self._workers: dict[str, WorkerInfo] = {}
        self._rejected: set[str] = set()
        self._required_paths: list[str] = []
        write_json(directory / REQUIRED_PATHS_FILE, [])
        with ExitStack() as self._exit_stack:
            self.client: Any = self._connect_client(address) if address else Client.current()
            self._address = address or self.client.scheduler.address
            with self.translate_errors():
                self._register_plugins(device)
            self._exit_stack = self._exit_stack.pop_all()

    def get_workers(self) -> dict[str, WorkerInfo]:
        """Wait for a first worker, and return the suitable ones. Raise for an unsuitable one."""
        if not self._workers and not self.poll_workers(strict=True):
            logger.info("Waiting for a Dask worker to join.")
            backlog = self.client.submit(int, pure=False)  # so that an adaptive cluster scales up
            while not self.poll_workers(strict=True):
                time.sleep(0.2)
            backlog.release()
        return self._workers

    get_hardware = get_workers

    def poll_workers(self, *, strict: bool = False) -> dict[str, bool]:
        """Check the workers that joined, and return whether each suitable worker is paused."""
        name = self._name
        with self.translate_errors():
            present = self.client.scheduler_info(n_workers=-1)["workers"]
            joined = sorted(present.keys() - self._workers.keys() - self._rejected)
            reports = self._run_on_workers(
                lambda dask_worker: dask_worker.plugins[name].report, joined
            )
        for address, report in reports.items():
            if isinstance(report, WorkerInfo):
                self._workers[address] = report
            elif report and strict:
                raise _make_worker_error(address, report)
            elif report:
                self._rejected.add(address)
                logger.warning(f"Worker {address} {report}, so it is not used.")
        self._workers = {a: w for a, w in self._workers.items() if a in present} or self._workers
        return {a: present[a]["status"] == "paused" for a in self._workers if a in present}

    def require_path(self, path: str) -> None:
        """Raise MvpipeError unless every worker can read `path`. Later workers are checked too."""
        if path not in self._required_paths:
            self._required_paths.append(path)
            write_json(self._directory / REQUIRED_PATHS_FILE, self._required_paths)
            check = partial(get_incompatibility_reason, self._directory, {})
            with self.translate_errors():
                reasons = self._run_on_workers(check, list(self.get_workers()))
            for address in filter(reasons.get, reasons):
                raise _make_worker_error(address, reasons[address])

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Dask reports a lost scheduler through several exception types."""
        try:
            yield
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, OSError):
                raise
            raise MvpipeError(
                f"The Dask scheduler at {self._address} stopped answering. "
                "Start it again, and repeat the command to resume."
            ) from None

    def terminate_idle_processes(self, role_name: str) -> None:
        name = self._name

        def terminate_processes(dask_worker: Any) -> None:
            dask_worker.plugins[name].session.pool.terminate_idle_processes(role_name)

        with self.translate_errors():
            self._run_on_workers(terminate_processes, list(self._workers))

    def close(self) -> None:
        self._exit_stack.close()

    def _run_on_workers(self, function: Callable[..., Any], workers: list[str]) -> dict[str, Any]:
        """Omit the workers that have left, or that have not loaded the plugin yet."""
        return self.client.run(function, workers=workers, on_error="ignore") if workers else {}

    def _connect_client(self, address: str) -> Client:
        self._exit_stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        try:
            client = self._exit_stack.enter_context(
                Client(address, timeout=10, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            raise MvpipeError(
                f"No Dask scheduler answers at {address}: {error}. "
                "Start one with `dask scheduler`, or omit --scheduler."
            ) from None
        ignore_abandoned_timers(client)
        return client

    def _register_plugins(self, device: str) -> None:
        try:
            self.client.run_on_scheduler(pkgutil.resolve_name, f"{__package__}.plugins:__name__")
        except ImportError as error:
            raise MvpipeError(
                f"The Dask scheduler at {self._address} cannot import mvpipe ({error}). "
                "Install the same mvpipe in its environment, and restart it."
            ) from None
        arguments = self._directory, device, get_software_versions()
        payload = pickle.dumps(partial(open_remote_session, *arguments))
        plugin = create_worker_plugin(self._name, lambda threads: pickle.loads(payload)(threads))
        self.client.register_plugin(DisconnectPlugin(self._name, self.client.id), name=self._name)
        self._exit_stack.callback(self._unregister_plugins)
        self.client.register_plugin(plugin, name=self._name)

    def _unregister_plugins(self) -> None:
        if self.client.status == "running":
            with suppress(Exception):  # a worker or the scheduler may be gone
                self.client.unregister_scheduler_plugin(self._name)
                self.client.unregister_worker_plugin(self._name)


def _make_worker_error(address: str, reason: str) -> MvpipeError:
    return MvpipeError(
        f"Worker {address} {reason}. Every worker needs the same installation, and the workspace "
        "and the dataset at the same paths. Stop it, or restart it."
    )
