"""Hooks into Dask that tie a command's subprocesses and errors to the lifetime of its client."""

import asyncio
from collections.abc import Callable
from typing import Any

from distributed import Client, Scheduler, SchedulerPlugin, Worker, WorkerPlugin


def create_worker_plugin(plugin_name: str, open_session: Callable[[int], Any]) -> WorkerPlugin:
    """`open_session` takes the worker's thread count, and returns a `WorkerSession`.

    The class is local so that it is pickled by value: a worker without mvpipe can then report that.
    """

    class SessionPlugin(WorkerPlugin):
        name = plugin_name
        session: Any = None
        report: Any = None  # after `setup`: the WorkerInfo, or why the worker cannot be used

        async def setup(self, worker: Worker) -> None:
            try:
                self.session = await asyncio.to_thread(open_session, worker.state.nthreads)
            except Exception as error:
                is_rejection = type(error).__name__ == "MvpipeError"
                self.report = str(error) if is_rejection else f"cannot run mvpipe ({error!r})"
            else:
                resources = self.session.info.get_resources(plugin_name)
                if not resources.keys() <= worker.state.total_resources.keys():
                    await worker.set_resources(**resources)
                self.report = self.session.info

        def teardown(self, worker: Worker) -> None:
            if self.session:
                self.session.exit_stack.close()

    return SessionPlugin()


class DisconnectPlugin(SchedulerPlugin):
    """Unregisters the worker plugin `name` if the command's client disconnects, as when killed."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name, self.client_id = name, client_id

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client_id:
            self._task = asyncio.create_task(self._unregister(scheduler))

    async def _unregister(self, scheduler: Scheduler) -> None:
        try:
            await scheduler.unregister_worker_plugin(None, self.name)
        finally:
            scheduler.remove_plugin(self.name)


def ignore_abandoned_timers(client: Client) -> None:
    """Keep asyncio from logging a flush timer that expires just as the client's own loop stops.

    Dask's `BatchedSend` waits by timing out, and a stopped loop never delivers that TimeoutError.
    """

    def handle_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        is_timeout = isinstance(context.get("exception"), TimeoutError)
        if not (is_timeout and "never retrieved" in context["message"]):
            loop.default_exception_handler(context)

    io_loop: Any = client.loop
    io_loop.asyncio_loop.set_exception_handler(handle_exception)
