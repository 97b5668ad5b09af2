"""The engine for CUDA, MPS, and CPUs without OpenVINO."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ..data.errors import MvpipeError
from .cudnn import fuse_residual_blocks
from .devices import resolve_device
from .folding import fold_batch_norm
from .network import build_network
from .spec import EngineSpec

_lock = threading.RLock()  # torch's settings are process-wide


class TorchRunner:
    def __init__(self, spec: EngineSpec) -> None:
        resolve_device(spec.device)
        self.spec = spec
        self.half = spec.precision == "fp16"
        with deterministic_mode():
            network = build_network(spec.backbone, spec.size).requires_grad_(False)
            fold_batch_norm(network)
        for module in network.modules():
            if isinstance(module, torch.nn.Conv2d) and spec.device != "mps":
                module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
        if self.half and spec.device == "cuda" and not torch.version.hip:
            fuse_residual_blocks(network)
        self.width = network.width
        with self._translate_memory_errors():
            self.network = network.to(spec.device)

    def __call__(self, batches: np.ndarray) -> np.ndarray:
        # Only the final copy synchronises, so staging overlaps with the preceding batches.
        with deterministic_mode(), self._translate_memory_errors(), torch.inference_mode():
            with torch.autocast(self.spec.device, torch.float16, enabled=self.half):
                features = [self.network(self._upload_views(views)).float() for views in batches]
            return torch.cat(features).cpu().numpy()

    def _upload_views(self, views: np.ndarray) -> Tensor:
        """Copy `views` to the device as uint8. The network normalises them there."""
        cuda = self.spec.device == "cuda"
        # torch does not reuse a pinned block until the copy from it has finished.
        staged = torch.empty(views.shape, dtype=torch.uint8, pin_memory=cuda)
        staged.numpy()[:] = views
        return staged.to(self.spec.device, non_blocking=cuda)

    @contextmanager
    def _translate_memory_errors(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise MvpipeError(
                f"The GPU has too little free memory for {self.spec.backbone.name} at "
                f"{self.spec.size} px. Free some, render smaller views, or use --device cpu."
            ) from error


@contextmanager
def deterministic_mode() -> Iterator[None]:
    """Use one CPU thread and deterministic kernels, and disable autotuning and TF32."""
    with _lock:
        threads, matmul = torch.get_num_threads(), torch.get_float32_matmul_precision()
        torch.set_num_threads(1)
        torch.set_float32_matmul_precision("highest")
        try:
            with torch.backends.cudnn.flags(
                enabled=True, benchmark=False, deterministic=True, allow_tf32=False
            ):
                yield
        finally:
            torch.set_num_threads(threads)
            torch.set_float32_matmul_precision(matmul)
