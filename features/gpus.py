"""Discovery of NVIDIA GPUs. It neither imports torch nor creates a CUDA context in this process."""

import json
import os
import runpy
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

UUID_PREFIXES = ("GPU-", "MIG-")
PROBE_TIMEOUT = 120  # seconds


class Gpu(NamedTuple):
    uuid: str  # as CUDA_VISIBLE_DEVICES accepts it
    name: str


@dataclass(frozen=True)
class GpuInventory:
    gpus: tuple[Gpu, ...] = ()  # the usable ones, in CUDA's order
    error: str = ""  # why a GPU that is present is unusable, with the next step


def list_gpus() -> list[Gpu]:
    """Return the usable GPUs that CUDA_VISIBLE_DEVICES selects, in CUDA's order."""
    return list(get_gpu_inventory().gpus)


def get_gpu_inventory() -> GpuInventory:
    return _build_inventory(*map(os.environ.get, ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")))


@cache
def _build_inventory(visible_devices: str | None, device_order: str | None) -> GpuInventory:
    """Answer from NVML if that is conclusive, and otherwise run torch in a subprocess."""
    if visible_devices in ("", "-1"):
        return GpuInventory()
    capabilities, driver_version = _query_nvml()
    if not capabilities and not _has_nvidia_card():
        return GpuInventory()
    installed = list(capabilities)
    gpus = _select_visible(installed, visible_devices)
    if installed and not gpus:
        return GpuInventory()
    torch_version = _get_torch_cuda_version()
    if torch_version is None:
        return GpuInventory(error="torch was built without CUDA. Install a CUDA build of torch.")
    # By default CUDA numbers different models fastest first, by a heuristic that NVML lacks.
    is_order_known = (
        len({gpu.name for gpu in installed}) == 1
        or device_order == "PCI_BUS_ID"
        or (visible_devices or "").startswith(UUID_PREFIXES)
    )
    # Every official build for CUDA 12 or later has kernels for these compute capabilities.
    newest = (12, 0) if torch_version >= (12, 8) else (9, 0)
    is_supported = all((7, 5) <= capabilities[gpu] <= newest for gpu in gpus)
    if gpus and is_order_known and is_supported and driver_version >= torch_version[0]:
        return GpuInventory(tuple(gpus))
    return _run_probe(installed)


def _query_nvml() -> tuple[dict[Gpu, tuple[int, int]], int]:
    """Return each GPU's compute capability, in PCI order, and the driver's major CUDA version."""
    import pynvml

    nvml: Any = pynvml
    capabilities = {}
    with suppress(nvml.NVMLError):  # there is no driver, or it does not answer
        nvml.nvmlInit()
        try:
            for parent in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
                for handle in _list_mig_instances(nvml, parent) or [parent]:
                    gpu = Gpu(nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle))
                    capabilities[gpu] = nvml.nvmlDeviceGetCudaComputeCapability(parent)
            return capabilities, nvml.nvmlSystemGetCudaDriverVersion() // 1000
        finally:
            nvml.nvmlShutdown()
    return {}, 0


def _list_mig_instances(nvml: Any, parent: Any) -> list[Any]:
    instances = []
    with suppress(nvml.NVMLError):  # the GPU does not support MIG
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
            with suppress(nvml.NVMLError):  # there is no instance at this index
                instances.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, index))
    return instances


def _select_visible(installed: list[Gpu], visible_devices: str | None) -> list[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES: indices or unique UUID prefixes, up to the first invalid one."""
    if visible_devices is None:
        return installed
    selected = []
    for token in map(str.strip, visible_devices.split(",")):
        matches = [
            gpu
            for index, gpu in enumerate(installed)
            if token == str(index) or (token[:4] in UUID_PREFIXES and gpu.uuid.startswith(token))
        ]
        if len(matches) != 1:
            break
        selected += matches
    return selected if len(set(selected)) == len(selected) else []  # CUDA rejects duplicates


def _has_nvidia_card() -> bool:
    """Search the PCI bus, where Linux lists a GPU even if it has no driver."""
    return Path("/dev/nvidiactl").exists() or any(
        vendor.read_text().strip() == "0x10de"
        and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in Path("/sys/bus/pci/devices").glob("*/vendor")
    )


def _get_torch_cuda_version() -> tuple[int, ...] | None:
    """Read `torch.version.cuda` without importing torch."""
    spec = find_spec("torch")
    assert spec is not None and spec.origin is not None
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]
    return tuple(map(int, version.split("."))) if version else None


def _run_probe(installed: list[Gpu]) -> GpuInventory:
    command = [sys.executable, "-P", Path(__file__).with_name("gpu_probe.py")]
    try:
        process = subprocess.run(command, capture_output=True, check=True, timeout=PROBE_TIMEOUT)
        devices, error = json.loads(process.stdout.splitlines()[-1])
    except subprocess.SubprocessError:
        devices, error = [], "torch crashed or timed out while initialising CUDA"
    by_uuid = {gpu.uuid[4:]: gpu for gpu in installed}  # torch omits the GPU- or MIG- prefix
    gpus = tuple(by_uuid.get(uuid, Gpu(f"GPU-{uuid}", name)) for uuid, name in devices)
    advice = "Check that the GPU and its driver support this build of torch."
    return GpuInventory(gpus, error and f"{error}. {advice}")
