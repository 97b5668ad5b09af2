"""Convolution and pooling of selected pixels. Feature maps are (views, size, size, channels).

A pixel's result depends on its own patch alone, so no batch or thread count can change it.
"""

from typing import Any, cast

import numpy as np
from numba import extending, types
from numba.core import cgutils

from ...data.jit import Decorator, inline, kernel
from .tiles import TILE_FILTERS, TILE_PIXELS, multiply_tile

PANEL_PIXELS = 4 * TILE_PIXELS  # they share each pass over the filters


@cast(Decorator, extending.intrinsic)
def _copy_elements(
    _: Any, target: Any, target_index: Any, source: Any, index: Any, count: Any
) -> Any:
    """`memcpy` between contiguous arrays of one dtype, at flat indices."""

    def emit_ir(context: Any, builder: Any, _: Any, operands: Any) -> None:
        target_pointer, source_pointer = [
            builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
            for kind, array, offset in [(target, *operands[:2]), (source, *operands[2:4])]
        ]
        cgutils.raw_memcpy(
            builder, target_pointer, source_pointer, operands[4], source.dtype.bitwidth // 8
        )

    return types.none(target, types.intp, source, types.intp, types.intp), emit_ir


@inline
def _gather_patch(
    inputs: np.ndarray, pixel: int, window: int, stride: int, patches: np.ndarray, row: int
) -> None:
    """Copy the zero-padded window of the output `pixel`, a flat index, to `patches[row]`."""
    _, size, _, channel_count = inputs.shape
    output_size = (size + stride - 1) // stride
    line = pixel // output_size
    view = line // output_size
    top = (line - view * output_size) * stride - window // 2
    left = (pixel - line * output_size) * stride - window // 2
    if top < 0 or left < 0 or top + window > size or left + window > size:
        for index in range(window * window * channel_count):
            patches[row, index] = 0
    x = left if left > 0 else 0
    count = ((left + window if left + window < size else size) - x) * channel_count
    for y in range(top, top + window):
        if 0 <= y < size:
            offset = row * patches.shape[1] + ((y - top) * window + x - left) * channel_count
            index = ((view * size + y) * size + x) * channel_count
            _copy_elements(patches, offset, inputs, index, count)


@kernel
def convolve_pixels(
    inputs: np.ndarray,
    pixels: np.ndarray,
    window: int,
    stride: int,
    filters: np.ndarray,
    scales: np.ndarray,
    biases: np.ndarray,
    residuals: np.ndarray,
    residual_scale: np.float32,
    minimum: np.float32,
    maximum: np.float32,
    outputs: np.ndarray,
    patches: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Set `outputs[pixels]` to products * scales + biases + residuals * residual_scale, clipped.

    `outputs` and `residuals` are (pixels, channels); the latter is read unless its scale is 0.
    `patches` and `sums` are scratch arrays with `PANEL_PIXELS` rows.
    """
    for start in range(0, len(pixels), PANEL_PIXELS):
        count = len(pixels) - start if len(pixels) - start < PANEL_PIXELS else PANEL_PIXELS
        for row in range(count):
            _gather_patch(inputs, pixels[start + row], window, stride, patches, row)
        for block in range(len(filters)):
            for row in range(0, count, TILE_PIXELS):
                multiply_tile(patches, row, filters[block], sums, block * TILE_FILTERS)
        for row in range(count):
            pixel = pixels[start + row]
            products, residual, output = sums[row], residuals[pixel], outputs[pixel]
            for channel in range(len(scales)):
                value = np.float32(products[channel]) * scales[channel] + biases[channel]
                if residual_scale != 0:
                    value += np.float32(residual[channel]) * residual_scale
                value = value if value > minimum else minimum
                output[channel] = value if value < maximum else maximum


@kernel
def pool_maximum(
    inputs: np.ndarray, pixels: np.ndarray, outputs: np.ndarray, patches: np.ndarray
) -> None:
    """Set `outputs[pixels]` to the 3×3 maxima, at stride 2, of the non-negative `inputs`."""
    channel_count = outputs.shape[1]
    for pixel in pixels:
        _gather_patch(inputs, pixel, 3, 2, patches, 0)
        for channel in range(channel_count):
            value = np.float32(0)
            for tap in range(9):
                other = patches[0, np.uint64(tap * channel_count + channel)]
                value = other if other > value else value
            outputs[pixel, channel] = value
