"""The process-wide torch settings under which features are reproducible."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from .patching import patch_attribute

_lock = threading.RLock()


@contextmanager
def deterministic_mode() -> Iterator[None]:
    """Use one CPU thread and deterministic kernels, and disable autotuning and TF32."""
    with _lock, ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        for name, value in {"enabled": True, "benchmark": False, "deterministic": True}.items():
            stack.enter_context(patch_attribute(torch.backends.cudnn, name, value))
        stack.enter_context(_full_fp32_precision())
        yield


@contextmanager
def _full_fp32_precision() -> Iterator[None]:
    """Set both the legacy flags and `fp32_precision`: reading a flag raises if they disagree.

    `torch.export` reads the flags, so neither API is sufficient alone.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operations = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
    precisions = [operation.fp32_precision for operation in operations]
    matmul_precision, allow_tf32 = "highest", True  # the defaults, which `fp32_precision` leaves
    with suppress(RuntimeError):
        matmul_precision = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        allow_tf32 = cudnn.allow_tf32
    # Recent versions have an unset state, which only their private snapshot can restore.
    snapshot = getattr(backends, "_get_fp32_precision_state", dict)()
    try:
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for operation in operations:
            operation.fp32_precision = "ieee"
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        cudnn.allow_tf32 = allow_tf32
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = "none"  # inherit again, if that gives the original value
            if operation.fp32_precision != precision:
                operation.fp32_precision = precision
        if snapshot:
            backends._set_fp32_precision_state(snapshot)
