"""The engine, and the calibration that writes its cache entry."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np

from ..engine import Engine
from ..model_cache import require_model_directory
from ..spec import EngineSpec
from .layers import load_layers, quantize_layers, read_layers, save_layers
from .network import ResNet

FIRST_BLOCK_END = 5  # these layers use every kernel


def write_quantized_layers(
    spec: EngineSpec, render_calibration_views: Callable[[], np.ndarray], directory: Path
) -> None:
    """Quantise the backbone of `spec` to the ranges of its activations."""
    layers = read_layers(spec.backbone)
    network, magnitudes = ResNet(layers, spec.size), defaultdict(float)
    # Compile the int8 kernels now: on a first run, another process is compiling the renderer's.
    ResNet(quantize_layers(layers[:FIRST_BLOCK_END], magnitudes), spec.size)
    for view in render_calibration_views():
        for name, values in network.run_layers(view[None]):
            magnitudes[name] = max(magnitudes[name], float(values.max()), -float(values.min()))
    save_layers(quantize_layers(layers, magnitudes), directory)


class ResNetEngine(Engine):
    def __init__(self, spec: EngineSpec, threads: int = 1, *, use_reference: bool = False) -> None:
        """Load the quantised layers of `spec`, or the fp32 layers that they were made from."""
        if use_reference:
            self.spec, layers = replace(spec, precision="fp32"), read_layers(spec.backbone)
        else:
            self.spec, layers = spec, load_layers(require_model_directory(spec))
        stage_outputs = {layer.name.partition(".")[0]: layer for layer in layers}
        pooled = [stage_outputs[f"layer{stage}"] for stage in spec.backbone.stages or (4,)]
        self.width = sum(len(layer.weights) for layer in pooled)
        self._output_scales = {layer.name: layer.output_scale or 1 for layer in pooled}
        self._network, self._thread_count, self._lock = ResNet(layers, spec.size), threads, Lock()

    def _compute_features(self, views: np.ndarray) -> np.ndarray:
        round_count = -(-len(views) // (self.spec.batch_size * self._thread_count))
        batches = np.array_split(views, min(round_count * self._thread_count, len(views)))
        with self._lock, ThreadPoolExecutor(self._thread_count) as pool:
            return np.concatenate(list(pool.map(self._compute_batch, batches)))

    def _compute_batch(self, views: np.ndarray) -> np.ndarray:
        means = [
            values.mean((1, 2), np.float64) * self._output_scales[name]
            for name, values in self._network.run_layers(views)
            if name in self._output_scales
        ]
        return np.concatenate(means, axis=1, dtype=np.float32)
