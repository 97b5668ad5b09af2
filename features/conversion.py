"""Conversion of a backbone to OpenVINO models."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from ..data.errors import MvpipeError
from .folding import fold_batch_norm, fold_grey_stem
from .model_cache import MODEL_FILE, REFERENCE_FILE
from .network import build_network
from .openvino_engine import compile_model, ov
from .spec import EngineSpec
from .telemetry import block_openvino_telemetry
from .torch_engine import deterministic_mode
from .weights import summarize_error
from .winograd import apply_winograd

TOLERANCE = 1e-3  # relative to the norm of the features


def write_models(
    spec: EngineSpec, render_calibration_views: Callable[[], np.ndarray], directory: Path
) -> None:
    """Write the model of `spec` to `directory`, with its fp32 reference if it is quantised."""
    model = convert_backbone(spec)
    if spec.precision == "int8":
        from .quantization import quantize_model

        ov.save_model(model, directory / REFERENCE_FILE, compress_to_fp16=False)
        model = quantize_model(model, spec, render_calibration_views())
    ov.save_model(model, directory / MODEL_FILE, compress_to_fp16=False)


def convert_backbone(spec: EngineSpec) -> ov.Model:
    """Return the backbone of `spec` as an fp32 model, after checking its output against torch."""
    example = np.random.default_rng(0).integers(
        0, 256, (spec.batch_size, *spec.view_shape), "uint8"
    )
    views = torch.from_numpy(example)
    with deterministic_mode(), torch.no_grad():
        network = build_network(spec.backbone, spec.size)
        expected = network(views[-1:])[0].numpy()
        fold_batch_norm(network)
        if not spec.colour:
            fold_grey_stem(network)
        if spec.precision == "fp32":
            apply_winograd(network, views)
        try:
            with block_openvino_telemetry(), warnings.catch_warnings(action="ignore"):
                model = ov.convert_model(
                    torch.export.export(network, (views,)), input=[views.shape]
                )
            actual = compile_model(model)(example)[0][-1]
        except Exception as error:  # the exporter and the converter have no common exception type
            raise _make_conversion_error(spec, summarize_error(error)) from error
    if np.linalg.norm(actual - expected) > TOLERANCE * np.linalg.norm(expected):
        raise _make_conversion_error(spec, "its features differ from torch's")
    return model


def _make_conversion_error(spec: EngineSpec, cause: str) -> MvpipeError:
    return MvpipeError(
        f"OpenVINO cannot run {spec.backbone.name} at {spec.size} px ({cause}). "
        "Choose another backbone, or use a GPU."
    )
