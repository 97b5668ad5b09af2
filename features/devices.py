"""Device selection, and the hardware properties that can affect the bytes of features."""

import os
import platform
import shutil
import sys
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from ..data.errors import MvpipeError, make_choice_error

DEVICES = ("auto", "cpu", "cuda", "mps")

# The instruction sets that select OpenVINO's kernels, as Linux names them.
_INSTRUCTION_SETS = (
    *("avx2", "avx_vnni", "avx512bw", "avx512_vnni", "avx512_bf16", "amx_int8"),
    *("asimddp", "i8mm", "sve"),
)


def resolve_device(device: str) -> tuple[str, str]:
    """Return the device to use, and a warning ("" if none) if a GPU is present but unusable."""
    if device not in DEVICES:
        raise make_choice_error("device", device, DEVICES)
    candidate = _detect_device() if device == "auto" else device
    if candidate == "cpu" or not (reason := _get_unusable_reason(candidate)):
        return candidate, ""
    if device == "auto":
        return "cpu", f"A GPU is present but unusable, so this runs on the CPU: {reason}"
    raise MvpipeError(f"--device {device} is unusable: {reason} Or use --device cpu.")


def count_gpus() -> int:
    """Return the number of CUDA devices that this process can use."""
    if _detect_device() != "cuda" or _get_unusable_reason("cuda"):
        return 0
    import torch

    return torch.cuda.device_count()


def describe_hardware(device: str) -> str:
    """Return the GPU's name, or the CPU's vendor and instruction sets."""
    if device == "cuda":
        resolve_device(device)
        import torch

        return torch.cuda.get_device_name()
    return _describe_cpu() if device == "cpu" else f"Apple GPU, macOS {platform.mac_ver()[0]}"


def has_vnni() -> bool:
    """Return whether the CPU has an int8 dot-product instruction."""
    return "vnni" in _describe_cpu().lower()


@cache
def _describe_cpu() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        fields: dict[str, str] = {}
        for line in iter(lambda: lines.readline().strip(), ""):  # the first core only
            key, _, value = line.partition(":")
            fields[key.strip()] = value.strip()
        flags = fields.get("flags", fields.get("Features", "")).split()
        vendor = fields.get("vendor_id", platform.machine())
        return " ".join([vendor, *(name for name in _INSTRUCTION_SETS if name in flags)])
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    return " ".join([platform.processor() or platform.machine(), *extensions])


def _detect_device() -> str:
    """Return the type of GPU that is present, or `cpu`, without importing torch."""
    if sys.platform == "darwin":
        return "mps" if platform.machine() == "arm64" else "cpu"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "cpu"
    return "cuda" if shutil.which("nvidia-smi") or _has_nvidia_gpu() else "cpu"


def _has_nvidia_gpu() -> bool:
    """Search the PCI bus, where Linux lists a GPU even if it has no driver."""
    return Path("/dev/nvidiactl").exists() or any(
        vendor.read_text().strip() == "0x10de"
        and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in Path("/sys/bus/pci/devices").glob("*/vendor")
    )


@cache
def _get_unusable_reason(device: str) -> str:
    """Return why torch cannot use `device`, with the next step, or "" if it can."""
    import torch

    if device == "cuda" and not torch.backends.cuda.is_built():
        return "this torch was built without CUDA. Install a CUDA build from pytorch.org."
    try:
        with warnings.catch_warnings(action="ignore"):
            # Only running a kernel detects an architecture that this build does not support.
            torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"{cause}. Check that the GPU's driver supports this build of torch."
    return ""
