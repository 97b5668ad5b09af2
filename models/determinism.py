"""Set and restore torch's process-wide random state and kernel selection."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.utils import deterministic as deterministic_options

CPU = torch.device("cpu")
DISABLED_FLAGS = [
    (deterministic_options, "fill_uninitialized_memory"),
    (torch.backends.cudnn, "benchmark"),
]

_lock = threading.RLock()


@contextmanager
def seed_torch(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch under a process-wide lock, and restore its random state on exit."""
    devices = [device] if device.type == "cuda" else []
    with _lock, torch.random.fork_rng(devices, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


@contextmanager
def deterministic_mode(seed: int, device: torch.device, strict: bool = False) -> Iterator[None]:
    """Seed torch, and select kernels with a fixed summation order.

    An operation without a deterministic kernel raises if `strict`, and warns otherwise. On CUDA,
    torch makes the gradients of fused attention deterministic only if `strict`.
    """
    with seed_torch(seed, device), ExitStack() as stack:
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch.set_deterministic_debug_mode("error" if strict else "warn")
        for owner, flag in DISABLED_FLAGS:
            stack.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, False)
        if device.type == "cuda":
            from torch.nn.attention import SDPBackend, sdpa_kernel

            backends = [SDPBackend.MATH]
            if strict or not torch.is_grad_enabled():
                backends += [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.enter_context(sdpa_kernel(backends))
            stack.enter_context(torch.cuda.device(device))
        yield
