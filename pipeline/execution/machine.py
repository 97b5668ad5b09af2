"""The hardware and the software of a machine that runs a worker."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...data.files import hash_file, hash_json
from ...features import Gpu, describe_hardware, list_gpus, resolve_device
from ..lineage import get_versions

TASK_MEMORY_BYTES = 1 << 30  # about what extracting with ResNet-50, or training a head, takes


class WorkerInfo(NamedTuple):
    device: str
    warning: str  # about a GPU that is present but unusable
    cpu: str  # the hardware description of the CPU, or of an Apple GPU
    gpus: list[Gpu]
    cpu_slot_count: int = 0  # the CPU tasks that it runs at once
    core_count: int = 0  # of its machine

    def get_resources(self, prefix: str) -> dict[str, float]:
        """Return its Dask resources. Every CPU task takes "cpu"; a network also its hardware."""
        hardware = [gpu.name for gpu in self.gpus] + [self.cpu, "cpu"] * self.cpu_slot_count
        return {f"{prefix}:{name}": hardware.count(name) for name in hardware}


def get_worker_info(device: str) -> WorkerInfo:
    """Describe this machine for the requested `device`, without the counts, which import Dask."""
    resolved, warning = resolve_device("auto" if device == "cuda" else device)
    if resolved == "cuda":
        return WorkerInfo(resolved, warning, describe_hardware("cpu"), list_gpus())
    return WorkerInfo(resolved, warning, describe_hardware(resolved), [])


def count_cores() -> int:
    """Count the cores that CPU affinity and control groups allow."""
    from dask.system import cpu_count

    return cpu_count()


def count_default_workers() -> int:
    from distributed.system import memory_limit

    return max(1, min(count_cores(), round(memory_limit() / TASK_MEMORY_BYTES)))


def get_software_versions() -> dict[str, str]:
    """Return what a worker must have in common with the command."""
    return {**get_versions(), "mvpipe source": _hash_source()}


@cache  # a process runs the code that it imported, even if the files change later
def _hash_source() -> str:
    root = Path(__file__).parents[2]
    packages = [root / name for name in ("data", "render", "features", "models", "pipeline")]
    return hash_json(sorted(hash_file(p) for package in packages for p in package.rglob("*.py")))[
        :8
    ]
