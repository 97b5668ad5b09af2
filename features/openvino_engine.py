"""The CPU engine."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from .engine import Engine, split_batches
from .model_cache import MODEL_FILE, REFERENCE_FILE, require_model_directory
from .spec import EngineSpec
from .telemetry import block_openvino_telemetry

with block_openvino_telemetry():
    import openvino as ov

# A singleton: each Core installs a signal stack on its thread. Destroying Cores out of creation
# order leaves a freed stack installed, and the next signal, such as SIGINT, crashes the process.
CORE = ov.Core()

# The first `Tensor.data` initialises a C++ static, and releases the GIL while it holds the static's
# guard. A second thread would then wait for the guard while holding the GIL, which is a deadlock.
_ = ov.Tensor(ov.Type.u8, [1]).data


def get_cpu_config(threads: int) -> dict[str, object]:
    return {
        "NUM_STREAMS": threads,  # one thread per batch, so `threads` cannot affect the result
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # otherwise every process is pinned to the same core
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bf16 or fp16 where the CPU has them
    }


def compile_model(model: ov.Model | Path, threads: int = 1) -> ov.CompiledModel:
    return CORE.compile_model(model, "CPU", get_cpu_config(threads))


class OpenVinoEngine(Engine):
    def __init__(self, spec: EngineSpec, threads: int = 1, *, use_reference: bool = False) -> None:
        """Load the model of `spec`, or the fp32 model that it was quantised from."""
        directory = require_model_directory(spec)
        model = compile_model(
            directory / (REFERENCE_FILE if use_reference else MODEL_FILE), threads
        )
        self.spec = replace(spec, precision="fp32") if use_reference else spec
        self.width = model.output().shape[1]
        self._requests = [model.create_infer_request() for _ in range(threads)]
        self._lock = threading.Lock()

    def _compute_features(self, views: np.ndarray) -> np.ndarray:
        batches = split_batches(views, self.spec.batch_size)
        features = np.empty((len(batches), self.spec.batch_size, self.width), np.float32)
        stream_count = len(self._requests)

        def run_stream(stream: int) -> None:
            request = self._requests[stream]
            for index in range(stream, len(batches), stream_count):
                features[index] = request.infer(batches[index], share_outputs=True)[0]

        with self._lock, ThreadPoolExecutor(stream_count) as pool:
            list(pool.map(run_stream, range(stream_count)))
        return features.reshape(-1, self.width)[: len(views)]
