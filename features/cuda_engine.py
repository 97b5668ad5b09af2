"""The CUDA engine. Concurrent calls overlap their uploads and downloads with computation."""

import threading

import numpy as np
import torch
from timm.models import VGG, ResNet, VisionTransformer
from torch import Tensor

from ..data.errors import MvpipeError
from .cudnn import fuse_resnet
from .network import Network
from .spec import EngineSpec
from .torch_engine import TorchEngine
from .weights import summarize_error

# Capture fails, and corrupts the stream, if a forward pass synchronises with the host. These models
# do not. All others run eagerly.
CAPTURABLE_MODELS = (ResNet, VGG, VisionTransformer)


class CudaEngine(TorchEngine):
    """Run on the current GPU, with one stream each for uploads, computation and downloads."""

    def __init__(self, spec: EngineSpec) -> None:
        try:
            self._upload_stream = torch.cuda.Stream()
        except (RuntimeError, AssertionError) as error:
            raise MvpipeError(
                f"CUDA cannot be initialised ({summarize_error(error)}). Use --device cpu."
            ) from error
        self._compute_stream = torch.cuda.Stream()
        self._download_stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._lock = threading.Lock()  # guards the order of work on `_input` and `_output`
        with torch.cuda.stream(self._compute_stream):
            super().__init__(spec)
        self._compute_stream.synchronize()

    def allocate_views(self, view_count: int) -> np.ndarray:
        shape = (view_count, *self.spec.view_shape)
        return torch.empty(shape, dtype=torch.uint8, pin_memory=True).numpy()

    def _optimize_network(self, network: Network) -> Network:
        network = super()._optimize_network(network)
        if self.spec.precision == "fp16":
            fuse_resnet(network, self.spec.colour)
        return network

    def _warm_up(self) -> Tensor:
        """Run one eager batch, which selects and loads the kernels, and capture the next."""
        self._output = self._run_network(self._input)
        if type(self._network.model) in CAPTURABLE_MODELS:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                self._graph, stream=self._compute_stream, capture_error_mode="thread_local"
            ):
                self._output = self._run_network(self._input)
        return self._output

    def _compute_features(self, views: np.ndarray) -> np.ndarray:
        # Every tensor stays referenced until `downloaded` completes, so none needs `record_stream`.
        with self._translate_memory_errors():
            host_features = torch.empty(
                len(views), self.width, dtype=torch.float32, pin_memory=True
            )
            uploaded, downloaded = torch.cuda.Event(), torch.cuda.Event(blocking=True)
            with torch.cuda.stream(self._upload_stream):
                device_views = torch.from_numpy(views).to(self._device, non_blocking=True)
                uploaded.record()
            with self._lock:
                with torch.cuda.stream(self._compute_stream):
                    self._compute_stream.wait_event(uploaded)
                    features = self._enqueue_batches(device_views)
                with torch.cuda.stream(self._download_stream):
                    self._download_stream.wait_stream(self._compute_stream)
                    host_features.copy_(features, non_blocking=True)
                    downloaded.record()
            downloaded.synchronize()
        return host_features.numpy().copy()  # returns the pinned block to torch's cache

    def _enqueue_batches(self, views: Tensor) -> Tensor:
        """A partial batch is padded with the previous views, which cannot affect its features."""
        features = self._output.new_empty(len(views), self.width)
        for start in range(0, len(views), self._batch_size):
            batch = views[start : start + self._batch_size]
            self._input[: len(batch)].copy_(batch)
            if self._graph is None:
                self._output = self._run_network(self._input)
            else:
                self._graph.replay()
            features[start : start + len(batch)].copy_(self._output[: len(batch)])
        return features
