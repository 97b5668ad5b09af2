"""`mvpipe serve`: starting and stopping the server.

It runs in a subprocess, because NiceGUI's application is a global that starts once per process.
"""

import atexit
import os
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from ...data.errors import MvpipeError
from ...data.files import get_cache_directory
from ...data.store.workspace import Workspace
from ..config import ServeConfig
from ..execution.machine import count_cores
from ..execution.subprocess_pool import Role, Subprocess
from ..inference.subprocess_threads import SubprocessThreads
from ..options import stage

POLL_INTERVAL = 1.0  # seconds


@dataclass(frozen=True)
class ServerAddress:
    url: str  # it holds the token
    workspace: Path

    def __str__(self) -> str:
        return f"Serving {self.workspace}. Open this address, and press Ctrl-C to stop:\n{self.url}"


class Server:
    """It serves until `close`, the end of a `with` block, or the end of the program."""

    def __init__(self, workspace: Path, port: int) -> None:
        self._directory = TemporaryDirectory(prefix="mvpipe-serve-", ignore_cleanup_errors=True)
        self._executor, self._closed = SubprocessThreads(1), threading.Event()
        self._process = Subprocess(Role("web", count_cores()))
        atexit.register(self.close)
        arguments = workspace, port, Path(self._directory.name)
        try:
            future = self._executor.threads.submit(self._process.call, _start_server, *arguments)
            self.address = ServerAddress(future.result(), workspace)
        except BaseException:
            self.close()
            raise

    @property
    def url(self) -> str:
        return self.address.url

    def wait(self) -> None:
        """Block until `close` is called. Raise MvpipeError if the server's process exits first."""
        while not self._closed.wait(POLL_INTERVAL):
            if not (self._is_serving() or self._closed.is_set()):
                raise MvpipeError("The server's process has exited. Run `mvpipe serve` again.")

    def close(self) -> None:
        """Stop at once. An edit is never half written, and a training resumes when repeated."""
        self._closed.set()
        self._process.close()
        self._executor.close()
        self._directory.cleanup()
        atexit.unregister(self.close)

    def _is_serving(self) -> bool:
        try:
            return self._process.call(_has_server_thread)
        except MvpipeError:
            return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Server(url={self.url!r})"


@stage(ServeConfig)
def serve_workspace(config: ServeConfig) -> Server:
    if not find_spec("nicegui"):
        raise MvpipeError(
            "`mvpipe serve` requires the package nicegui, of the extra `web`. "
            'Run: pip install "nicegui>=4.2"'
        )
    return Server(Workspace.open(config.workspace).root, config.port)


def _start_server(workspace: Path, port: int, directory: Path) -> str:
    """Run in the subprocess, and return the URL once the server accepts connections."""
    # NiceGUI's variables can select a Redis server or a storage directory at import.
    for name in [name for name in os.environ if name.startswith("NICEGUI_")]:
        del os.environ[name]
    os.environ["MVPIPE_CACHE"] = str(get_cache_directory())
    os.chdir(directory)  # so that `search` cannot take a shape's id for a relative path
    from .application import start_application

    return start_application(workspace, port, directory / "uploads")


def _has_server_thread() -> bool:
    """`Subprocess.call` replaces a process that has exited, and the new one has no such thread."""
    return any(thread.name == "server" for thread in threading.enumerate())
