"""A bottleneck ResNet as a list of layers: reading it from timm's weights, and quantising it."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from ...data.files import read_json, write_json
from ..backbone import Backbone
from .tiles import WIDENING_INTERVAL

INPUT, STEM, POOL = "input", "conv1", "maxpool"
BATCH_NORM_EPSILON = 1e-5
MAX_WEIGHT = 127
MAX_GROUP_NORM = 96  # int16 sums then rarely overflow: see docs/backbones.md
SHORTCUT_ZERO_POINT = 128
ARRAYS_FILE, FIELDS_FILE = "model.bin", "model.json"
ARRAY_FIELDS = ("weights", "scales", "biases")


class Layer(NamedTuple):
    """A convolution with its batch norm, residual sum and ReLU. Names are those of timm."""

    name: str
    source: str
    residual: str | None
    stride: int
    weights: np.ndarray  # (filters, window, window, channels), float32 or int8
    scales: np.ndarray
    biases: np.ndarray
    residual_scale: float
    has_relu: bool
    output_scale: float | None = None  # the value of one uint8 step; None for float32 outputs


def read_layers(backbone: Backbone) -> list[Layer]:
    """Return the float32 layers up to the last stage that `backbone` pools."""
    with safe_open(backbone.verify_weights(), "numpy") as file:
        keys = set(file.keys())

        def read_layer(
            name: str, norm: str, source: str, stride: int = 1, residual: str | None = None
        ) -> Layer:
            gain, bias, mean, variance = (
                file.get_tensor(f"{norm}.{key}").astype(np.float32)
                for key in ("weight", "bias", "running_mean", "running_var")
            )
            scales = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
            weights = file.get_tensor(f"{name}.weight").astype(np.float32).transpose(0, 2, 3, 1)
            return Layer(
                *(name, source, residual, stride, weights, scales, bias - mean * scales),
                residual_scale=float(residual is not None),
                has_relu="downsample" not in name,
            )

        layers, source = [_fold_normalisation(read_layer(STEM, "bn1", INPUT, 2), backbone)], POOL
        for stage in range(1, max(backbone.stages, default=4) + 1):
            blocks = (f"layer{stage}.{index}." for index in count())
            for block in takewhile(lambda block: f"{block}conv1.weight" in keys, blocks):
                stride, shortcut = 1, source
                if f"{block}downsample.0.weight" in keys:
                    stride, shortcut = min(stage, 2), f"{block}downsample.0"
                    layers.append(read_layer(shortcut, f"{block}downsample.1", source, stride))
                layers += [
                    read_layer(f"{block}conv1", f"{block}bn1", source),
                    read_layer(f"{block}conv2", f"{block}bn2", f"{block}conv1", stride),
                    read_layer(f"{block}conv3", f"{block}bn3", f"{block}conv2", 1, shortcut),
                ]
                source = f"{block}conv3"
    return layers


def quantize_layers(layers: Sequence[Layer], magnitudes: Mapping[str, float]) -> list[Layer]:
    """Quantise to the largest absolute output of each layer, `magnitudes`.

    The stem and the layers that read it multiply in float32. In int8, they turn the smooth shading
    of a large flat face into bands, to which later layers respond as if they were edges.
    """
    quantized: dict[str, Layer] = {STEM: layers[0]}
    for layer in layers[1:]:
        weights, scales, biases, residual_scale = layer.weights, layer.scales, layer.biases, 0.0
        if source := quantized.get(layer.source):
            steps = _compute_weight_steps(weights)
            weights = np.rint(weights / steps[:, None, None, None]).astype(np.int8)
            scales = scales * steps * (source.output_scale or 1)
        if residual := quantized.get(layer.residual or ""):
            residual_scale = residual.output_scale or 1
            biases = biases - _get_zero_point(residual) * residual_scale
        zero_point = _get_zero_point(layer)
        step = max(magnitudes[layer.name], 1e-6) / (255 - zero_point)
        quantized[layer.name] = layer._replace(
            weights=weights,
            scales=scales / step,
            biases=biases / step + zero_point + 0.5,  # the kernel truncates
            residual_scale=residual_scale / step,
            output_scale=step,
        )
    return list(quantized.values())


def save_layers(layers: Sequence[Layer], directory: Path) -> None:
    records = [layer._asdict() for layer in layers]
    arrays = {
        f"{record['name']}.{key}": np.ascontiguousarray(record.pop(key))
        for record in records
        for key in ARRAY_FIELDS
    }
    save_file(arrays, directory / ARRAYS_FILE)
    write_json(directory / FIELDS_FILE, records)


def load_layers(directory: Path) -> list[Layer]:
    arrays = load_file(directory / ARRAYS_FILE)
    return [
        Layer(**record | {key: arrays[f"{record['name']}.{key}"] for key in ARRAY_FIELDS})
        for record in read_json(directory / FIELDS_FILE)
    ]


def _compute_weight_steps(weights: np.ndarray) -> np.ndarray:
    """Return the value of one int8 step for each filter.

    The products of a group of weights are summed in int16. With the group's norm bounded, that
    overflows only if activations of a norm above 340 are close to proportional to the weights.
    """
    groups = weights.reshape(len(weights), -1, WIDENING_INTERVAL, 2, 2)
    norms = np.sqrt(np.einsum("fgsli,fgsli->fgl", groups, groups)).max((1, 2))
    maxima = np.abs(groups).max((1, 2, 3, 4))
    return np.maximum(np.maximum(norms / MAX_GROUP_NORM, maxima / MAX_WEIGHT), 1e-30)


def _get_zero_point(layer: Layer) -> int:
    return 0 if layer.has_relu else SHORTCUT_ZERO_POINT


def _fold_normalisation(stem: Layer, backbone: Backbone) -> Layer:
    """Return the stem for two channels, grey and 1. In the padding, both are 0."""
    mean, std = np.array(backbone.mean), np.array(backbone.std)
    channels = [(stem.weights * factors).sum(-1) for factors in (1 / (255 * std), -mean / std)]
    return stem._replace(weights=np.stack(channels, -1).astype(np.float32))
