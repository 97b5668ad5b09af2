"""List the framebuffer blocks that each triangle of a batch may cover.

Most triangles are tiny or thin, so a loop over each one's blocks would mispredict at every exit.
Instead, blocks are appended to one queue with unconditional vector stores: all 16 lanes are
written, and the length advances by the number that are valid.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32

from ..data.jit import inline
from .framebuffer import INSET
from .simd import LANE_COUNT, broadcast_float, load_vector, store_vector, truncate_to_int

# A queue entry is one int32: the block's column and row, and the triangle's index in the batch.
ROW_SHIFT, TRIANGLE_SHIFT = 10, 20
COORDINATE_MASK = (1 << ROW_SHIFT) - 1

MAX_BOX_BLOCKS = 8  # up to this many blocks, the whole bounding box is cheaper than spans
LANES = np.arange(LANE_COUNT, dtype=int32)
ROW_OFFSETS = LANES.astype(float32)
BOX_WIDTHS = LANES.clip(1)[:, None]
BOX_OFFSETS = LANES // BOX_WIDTHS << ROW_SHIFT | LANES % BOX_WIDTHS  # of a box's entries, by width
CLIP_OFFSETS = np.array([np.inf, 0], float32)  # by whether an edge bounds a span on this side
SPAN_INSET = 0.96 * float(INSET)  # the 4% margin exceeds the rounding error of a crossing


@inline
def enqueue_boxes(batch: Any, count: int, queue: np.ndarray) -> tuple[int, int]:
    """Enqueue the bounding boxes of small triangles, and list the others in `batch.large`.

    Return the lengths of `queue` and of that list.
    """
    length = large_count = 0
    for i in range(count):
        first = i << TRIANGLE_SHIFT | batch.top[i] << ROW_SHIFT | batch.left[i]
        offsets = load_vector(BOX_OFFSETS, min(batch.width[i], MAX_BOX_BLOCKS) * LANE_COUNT)
        store_vector(queue, length, offsets + first)
        batch.large[uint32(large_count)] = i
        block_count = batch.width[i] * batch.height[i]
        length += block_count * (block_count <= MAX_BOX_BLOCKS)
        large_count += block_count > MAX_BOX_BLOCKS
    return length, large_count


@inline
def enqueue_spans(batch: Any, i: int, queue: np.ndarray, length: int) -> int:
    """Append the blocks between the edges of triangle `i` to `queue`, and return its new length."""
    left, right = batch.left[i], batch.left[i] + batch.width[i]
    bottom, lanes = batch.top[i] + batch.height[i], load_vector(LANES, 0)
    for top in range(batch.top[i], bottom, LANE_COUNT):  # one row per lane
        rows = load_vector(ROW_OFFSETS, 0) + top
        low, high = broadcast_float(left), broadcast_float(right)
        for edge in range(3):
            dx, dy = batch.dx[edge, i], batch.dy[edge, i]
            innermost_y = float32(0.5) + np.copysign(float32(0.5) - INSET, dx)
            x, y = batch.x[edge // 2, i], batch.y[edge // 2, i]  # ab and ac start at a, bc at b
            crossing = (rows + (innermost_y - y)) * (dx / dy) + x
            # A horizontal edge gives NaN or an infinity that clips nothing.
            low = max(crossing - CLIP_OFFSETS[int(dy < 0)], low)
            high = min(crossing + CLIP_OFFSETS[int(dy > 0)], high)
        starts = truncate_to_int(min(low, right) + SPAN_INSET)
        stops = truncate_to_int(max(high, left) + (1 - SPAN_INSET))
        row_entries = i << TRIANGLE_SHIFT | (lanes + top) << ROW_SHIFT
        store_vector(batch.span_starts, 0, row_entries | starts)
        store_vector(batch.span_lengths, 0, max(stops - starts, 0))
        for row in range(min(LANE_COUNT, bottom - top)):
            entries, end = lanes + batch.span_starts[row], length + batch.span_lengths[row]
            store_vector(queue, length, entries)
            while length + LANE_COUNT < end:
                entries, length = entries + LANE_COUNT, length + LANE_COUNT
                store_vector(queue, length, entries)
            length = end
    return length
