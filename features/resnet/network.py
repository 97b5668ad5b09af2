"""Running layers on views. Only pixels whose receptive field is not all background are computed."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .kernels import PANEL_PIXELS, convolve_pixels, pool_maximum
from .layers import INPUT, POOL, STEM, Layer
from .tiles import TILE_FILTERS

CACHE_LINE_BYTES = 64


class FeatureMap(NamedTuple):
    values: np.ndarray  # (views, size, size, channels)
    is_foreground: np.ndarray  # (views, size, size); elsewhere, `values` are a black view's


class ResNet:
    """Several threads may use it at once."""

    def __init__(self, layers: Sequence[Layer], size: int) -> None:
        self._layers = layers
        self._filters = {layer.name: _pack_filters(layer.weights) for layer in layers}
        self._backgrounds: dict[str, np.ndarray] = {}
        self._backgrounds = dict(self.run_layers(np.zeros((1, size, size), np.uint8)))

    def run_layers(self, views: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and the output of each layer, for the grey `views`."""
        pixels = np.ones((*views.shape, 2), np.float32)
        pixels[..., 0] = views
        mask = views != 0 if self._backgrounds else np.ones(views.shape, bool)
        maps = {INPUT: FeatureMap(pixels, mask)}
        for layer in self._layers:
            output = self._run_convolution(layer, maps)
            yield layer.name, output.values
            if layer.name == STEM:
                maps = {POOL: (output := self._run_pooling(output))}
                yield POOL, output.values
            elif layer.residual:  # the end of a block
                maps = {layer.name: output}
            else:
                maps[layer.name] = output

    def _run_convolution(self, layer: Layer, maps: dict[str, FeatureMap]) -> FeatureMap:
        source, (filter_count, window, _, _) = maps[layer.source], layer.weights.shape
        is_float = layer.output_scale is None
        mask = _dilate_mask(source.is_foreground, window, layer.stride)
        output = self._allocate_map(
            layer.name, mask, filter_count, np.float32 if is_float else np.uint8
        )
        residual = maps[layer.residual] if layer.residual else output
        convolve_pixels(
            *(source.values, np.flatnonzero(mask), window, layer.stride),
            *(self._filters[layer.name], layer.scales, layer.biases),
            *(residual.values.reshape(-1, filter_count), np.float32(layer.residual_scale)),
            np.float32(-np.inf if is_float and not layer.has_relu else 0),
            np.float32(np.inf if is_float else 255),
            output.values.reshape(-1, filter_count),
            _allocate_panel(layer.weights[0].size, source.values.dtype),
            _allocate_panel(
                filter_count, np.int32 if layer.weights.dtype == np.int8 else np.float32
            ),
        )
        return output

    def _run_pooling(self, source: FeatureMap) -> FeatureMap:
        mask, channel_count = _dilate_mask(source.is_foreground, 3, 2), source.values.shape[-1]
        output = self._allocate_map(POOL, mask, channel_count, np.float32)
        rows = output.values.reshape(-1, channel_count)
        patches = _allocate_panel(9 * channel_count, np.float32)
        pool_maximum(source.values, np.flatnonzero(mask), rows, patches)
        return output

    def _allocate_map(self, name: str, mask: np.ndarray, width: int, dtype: Any) -> FeatureMap:
        values = _allocate_aligned((*mask.shape, width), dtype)
        if not mask.all():
            values[:] = self._backgrounds[name]
        return FeatureMap(values, mask)


def _dilate_mask(mask: np.ndarray, window: int, stride: int) -> np.ndarray:
    """Return which output pixels have a pixel of `mask` in their window."""
    for _ in range(2):
        dilated = mask.copy()
        for shift in range(1, window // 2 + 1):
            dilated[:, shift:] |= mask[:, :-shift]
            dilated[:, :-shift] |= mask[:, shift:]
        mask = dilated[:, ::stride].swapaxes(1, 2)
    return mask


def _pack_filters(weights: np.ndarray) -> np.ndarray:
    """Return the layout of `multiply_tile`: (blocks, steps, a 32-bit word of each filter)."""
    words = weights.reshape(len(weights) // TILE_FILTERS, TILE_FILTERS, -1)
    words = np.ascontiguousarray(words).view(np.int32).swapaxes(1, 2)
    packed = _allocate_aligned(words.shape, np.int32)
    packed[:] = words
    return packed


def _allocate_panel(width: int, dtype: Any) -> np.ndarray:
    """Rows are padded, so that they do not compete for one set of the cache."""
    line_width = CACHE_LINE_BYTES // np.dtype(dtype).itemsize
    panel = _allocate_aligned((PANEL_PIXELS, (-(-width // line_width) | 1) * line_width), dtype)
    panel[:] = 0  # a last tile also reads unused rows, and denormal floats are slow
    return panel


def _allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)
