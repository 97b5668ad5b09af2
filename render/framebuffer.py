"""The rasteriser's multisample buffer, and its resolution into pixels.

The unit of length is a block: 2×2 pixels of 4 samples each, with one sample per SIMD lane. A sample
is one int32: inverse depth in the high bits, and intensity in the low byte. The depth test keeps
the maximum, so it needs no second buffer and is independent of the order of the faces.
"""

from typing import Any

import numpy as np

from ..data.jit import inline, kernel
from .options import MAX_SIZE
from .simd import LANE_COUNT, add_pairs, is_nonzero, load_vector, pack_bytes, store_vector

# The rotated grid of 4× multisampling: a near-horizontal edge gets five coverage levels, not three.
# Pixels are in column-major order, so both halves of a vector share their y terms.
SAMPLE_X = np.add.outer([0, 0, 8, 8], [3, 7, 1, 5]).ravel() / 16
SAMPLE_Y = np.add.outer([0, 8, 0, 8], [1, 3, 5, 7]).ravel() / 16
INSET = np.float32(1 / 16)  # distance from the border of a block to its nearest sample
MAX_BLOCKS = MAX_SIZE // 2  # per side
DEPTH_SCALE = 1 << 30  # the inverse depth of the nearest possible surface


def allocate_aligned(byte_count: int) -> np.ndarray:
    """Return `byte_count` zero bytes that start on a cache line."""
    padded = np.zeros(byte_count + 64, np.uint8)
    return padded[-padded.ctypes.data % 64 :][:byte_count]


# The x of each sample by block column, then its y by block row.
SAMPLE_POSITIONS = allocate_aligned(2 * MAX_BLOCKS * LANE_COUNT * 4).view(np.float32)
SAMPLE_POSITIONS[:] = np.ravel([np.add.outer(range(MAX_BLOCKS), s) for s in (SAMPLE_X, SAMPLE_Y)])


def allocate_framebuffer(padded_size: int) -> np.ndarray:
    """Return (rows, columns, 16) samples for `padded_size` pixels per side, a multiple of 8."""
    row_count = padded_size // 2
    column_count = row_count + 1  # an odd stride spreads a column over all cache sets
    samples = allocate_aligned(row_count * column_count * LANE_COUNT * 4).view(np.int32)
    return samples.reshape(row_count, column_count, LANE_COUNT)


def arrange_samples(framebuffer: np.ndarray, size: int) -> np.ndarray:
    """Return a copy of `framebuffer` as (4, size, size): an image for each sample position."""
    blocks = framebuffer.reshape(*framebuffer.shape[:2], 2, 2, 4).transpose(4, 0, 3, 1, 2)
    return blocks.reshape(4, 2 * len(framebuffer), -1)[:, :size, :size]


@inline
def attenuate_samples(samples: Any) -> Any:
    return (samples & 255) * (samples >> 16)


@kernel
def resolve_samples(framebuffer: np.ndarray, view: np.ndarray) -> None:
    """Attenuate each sample by depth, average four per pixel, and clear `framebuffer`.

    `view` is the black image as uint64. One step resolves four blocks, which are 8×2 pixels.
    """
    for y in range(len(framebuffer)):
        for x in range(view.shape[1]):
            start = (y * framebuffer.shape[1] + 4 * x) * LANE_COUNT
            a, b = load_vector(framebuffer, start), load_vector(framebuffer, start + 16)
            c, d = load_vector(framebuffer, start + 32), load_vector(framebuffer, start + 48)
            if not is_nonzero(a | b | c | d):
                continue
            left = add_pairs(attenuate_samples(a), attenuate_samples(b))
            right = add_pairs(attenuate_samples(c), attenuate_samples(d))
            pixels = (add_pairs(left, right) + (1 << 15)) >> 16  # 4 × (DEPTH_SCALE >> 16) = 1 << 16
            view[2 * y, x], view[2 * y + 1, x] = pack_bytes(pixels)
            for block in range(4):
                store_vector(framebuffer, start + block * LANE_COUNT, 0)
