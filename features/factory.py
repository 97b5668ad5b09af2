"""Preparing and opening the engine of a spec. Each library is imported only if it is needed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.errors import MvpipeError
from .engine import Engine
from .model_cache import is_prepared, populate_cache
from .spec import EngineSpec

MIN_FIDELITY = 0.98
CALIBRATION_VIEW_COUNT = 24  # a multiple of every batch size; more views do not improve fidelity


def prepare_engine(spec: EngineSpec, render_calibration_views: Callable[[], np.ndarray]) -> None:
    """Convert the backbone unless it is cached. Only int8 calls `render_calibration_views`."""

    def sample_views() -> np.ndarray:
        return _sample_calibration_views(spec, render_calibration_views())

    def write_entry(directory: Path) -> None:
        if spec.engine == "numba":
            from .resnet.engine import write_quantized_layers

            write_quantized_layers(spec, sample_views, directory)
        else:
            from .conversion import write_models

            write_models(spec, sample_views, directory)

    if not is_prepared(spec):
        populate_cache(spec, write_entry)


def open_engine(spec: EngineSpec, threads: int = 1) -> Engine:
    """Load a prepared `spec`. The number of CPU `threads` never affects the features."""
    if spec.engine != "torch":
        return _open_cpu_engine(spec, threads)
    if spec.device == "cuda":
        from .cuda_engine import CudaEngine

        return CudaEngine(spec)
    from .torch_engine import TorchEngine

    return TorchEngine(spec)


def measure_fidelity(engine: Engine, views: np.ndarray) -> float:
    """Return the mean cosine between the features of `views` from `engine` and in fp32."""
    spec = engine.spec
    if spec.precision == "fp32":
        return 1.0
    if spec.engine != "torch":
        expected = _open_cpu_engine(spec, use_reference=True)(views)
    else:
        from .torch_engine import TorchEngine

        expected = TorchEngine(replace(spec, precision="fp32"), batch_size=len(views))(views)
    actual, expected = engine(views).astype(np.float64), expected.astype(np.float64)
    norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return float(np.mean((actual * expected).sum(1) / np.maximum(norms, 1e-300)))


def _open_cpu_engine(spec: EngineSpec, threads: int = 1, *, use_reference: bool = False) -> Engine:
    if spec.engine == "numba":
        from .resnet.engine import ResNetEngine as engine_class
    else:
        from .openvino_engine import OpenVinoEngine as engine_class
    return engine_class(spec, threads, use_reference=use_reference)


def _sample_calibration_views(spec: EngineSpec, views: np.ndarray) -> np.ndarray:
    if len(views) == 0 or views.dtype != np.uint8 or views.shape[1:] != spec.view_shape:
        raise MvpipeError(
            f"Calibration requires uint8 views of shape {spec.view_shape}, "
            f"not {len(views)} of {views.dtype} and shape {views.shape[1:]}."
        )
    indices = np.linspace(0, len(views) - 1, CALIBRATION_VIEW_COUNT).round().astype(int)
    return views[indices]
