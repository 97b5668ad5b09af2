"""`mvpipe clean`."""

from dataclasses import dataclass
from pathlib import Path

from ...data.store.locks import exclusive_access
from ...data.store.workspace import Workspace
from ..artifacts.garbage_collection import plan_removals, remove_paths
from ..artifacts.inventory import get_disk_usage
from ..config import CleanConfig
from ..options import stage
from ..results import format_size


@dataclass(frozen=True)
class Removal:
    path: Path
    bytes: int
    reason: str
    removed: bool

    def __str__(self) -> str:
        verb = "Removed" if self.removed else "Would remove"
        return f"{verb} {self.path} ({format_size(self.bytes)}): {self.reason}"


@stage(CleanConfig)
def clean(config: CleanConfig) -> list[Removal]:
    workspace = Workspace.open(config.workspace)
    with exclusive_access(workspace):
        prefixes = [config.ids] if isinstance(config.ids, str) else config.ids
        reasons = dict(plan_removals(workspace, prefixes))
        removals = [
            Removal(p, get_disk_usage(p), reason, config.yes) for p, reason in reasons.items()
        ]
        if config.yes:
            remove_paths(workspace, reasons)
    return removals
