"""What the stages of one command share: the workspace and the executor."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from ..data.store.locks import shared_access
from ..data.store.workspace import Workspace
from .config import ClusterOptions
from .execution.executor import Executor


class Context(NamedTuple):
    workspace: Workspace
    executor: Executor


@contextmanager
def open_context(
    config: ClusterOptions, device: str = "cpu", *, create: bool = False
) -> Iterator[Context]:
    """With `create`, a missing workspace is created."""
    workspace = Workspace.open(config.workspace, create=create)
    with (
        shared_access(workspace) as session_directory,
        closing(Executor(session_directory, config.workers, config.scheduler, device)) as executor,
    ):
        yield Context(workspace, executor)
