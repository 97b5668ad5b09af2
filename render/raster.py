"""The default renderer: a software rasteriser that fills 16 samples at a time.

For each view, faces go in batches through setup (`triangles`), traversal into a queue of blocks
(`traversal`) and one branch-free loop that fills those blocks. `framebuffer` resolves the samples.
"""

from typing import Any

import numpy as np
from numpy import uint32

from ..data.jit import inline, kernel
from .camera import generate_projections
from .framebuffer import (
    MAX_BLOCKS,
    SAMPLE_POSITIONS,
    allocate_aligned,
    allocate_framebuffer,
    arrange_samples,
    resolve_samples,
)
from .lighting import compute_phong
from .maps import compute_maps
from .normals import compute_flat_normals, compute_smooth_normals
from .options import RenderOptions
from .simd import (
    LANE_COUNT,
    apply_mask,
    compute_sqrt,
    load_vector,
    repeat_low_half,
    store_vector,
    truncate_to_int,
)
from .surface import Surface
from .traversal import COORDINATE_MASK, ROW_SHIFT, TRIANGLE_SHIFT, enqueue_boxes, enqueue_spans
from .triangles import BATCH_DTYPE, BATCH_SIZE, evaluate_plane, gather_corners, set_up_triangles

FLUSH_LENGTH = 1024  # at this length, the queue is flushed before more triangles are traversed


def render_surface(surface: Surface, options: RenderOptions) -> np.ndarray:
    points, faces = surface
    if options.normals == "smooth":
        normals = compute_smooth_normals(points, faces, options.crease)
    else:
        normals = compute_flat_normals(points, faces)
    size, padded_size = options.size, options.size + -options.size % 8
    framebuffer = allocate_framebuffer(padded_size)
    batch = allocate_aligned(BATCH_DTYPE.itemsize).view(BATCH_DTYPE)
    # The queue holds either the boxes of a whole batch, or FLUSH_LENGTH and one more triangle.
    queue = np.empty(BATCH_SIZE * LANE_COUNT + FLUSH_LENGTH + (padded_size // 2) ** 2, np.int32)
    views = np.zeros((len(options.cameras), padded_size, padded_size), np.uint8)
    counts = allocate_framebuffer(padded_size) if options.maps else np.empty(0, np.int32)
    buffers, maps = (batch, queue, SAMPLE_POSITIONS), []
    projections = generate_projections(points, options)
    for view, (axes, window, projected) in zip(views, projections, strict=True):
        viewport = window.x, window.y, size / 4 / window.half_width, size / 4
        rasterise_faces(framebuffer, counts, buffers, projected, faces, normals, axes, viewport)
        samples = arrange_samples(framebuffer, size) if options.maps else None
        resolve_samples(framebuffer, view.view(np.uint64))
        if samples is not None:
            maps.append(compute_maps(samples, arrange_samples(counts, size), view[:size, :size]))
            counts.fill(0)
    views = np.ascontiguousarray(views[:, :size, :size])
    return np.concatenate([views[:, None], maps], axis=1) if options.maps else views


@kernel
def rasterise_faces(
    framebuffer: np.ndarray,
    counts: np.ndarray,
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray],
    projected: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    axes: np.ndarray,
    viewport: tuple[float, float, float, float],
) -> None:
    """Render `faces` into `framebuffer`. `normals` is (F, 3) if flat, and (F, 3, 3) if smooth.

    If `counts` has the shape of `framebuffer`, the faces that cover each sample are counted in it.
    """
    batch, queue, sample_positions = buffers[0][0], buffers[1], buffers[2]
    light = axes[2, 0], axes[2, 1], axes[2, 2]
    for start in range(0, len(faces), BATCH_SIZE):
        batch_normals = normals[start : start + BATCH_SIZE]
        gather_corners(batch, projected, faces[start : start + BATCH_SIZE], batch_normals)
        set_up_triangles(batch, batch_normals, viewport, light)
        length, large_count = enqueue_boxes(batch, len(batch_normals), queue)
        index = 0
        while length > 0 or index < large_count:
            while length < FLUSH_LENGTH and index < large_count:
                length = enqueue_spans(batch, uint32(batch.large[index]), queue, length)
                index += 1
            entries = queue[:length]
            fill_blocks(framebuffer, counts, batch, entries, sample_positions, normals, light)
            length = 0


@inline
def fill_blocks(
    framebuffer: Any,
    counts: Any,
    batch: Any,
    queue: Any,
    sample_positions: Any,
    normals: Any,
    light: Any,
) -> None:
    """Test, shade and store the samples of each block in `queue`."""
    for index in range(len(queue)):
        entry = uint32(queue[index])
        column, row = entry & COORDINATE_MASK, entry >> ROW_SHIFT & COORDINATE_MASK
        i = uint32(entry >> TRIANGLE_SHIFT)
        sample_x = load_vector(sample_positions, column * LANE_COUNT)
        sample_y = repeat_low_half(load_vector(sample_positions, (MAX_BLOCKS + row) * LANE_COUNT))

        # Corners are snapped to a grid, so only the products round, and rounding is monotonic. A
        # sample on an edge is inside the triangles on both sides, so there are no cracks.
        x, y = sample_x - batch.x[0, i], sample_y - batch.y[0, i]
        ab = y * batch.dx[0, i] - x * batch.dy[0, i]
        ac = y * batch.dx[1, i] - x * batch.dy[1, i]
        x_from_b, y_from_b = sample_x - batch.x[1, i], sample_y - batch.y[1, i]
        bc = y_from_b * batch.dx[2, i] - x_from_b * batch.dy[2, i]
        coverage = min(min(ab, ac), bc) >= 0  # LLVM would pack and unpack three separate masks

        if normals.ndim == 2:  # resolved at compile time
            intensity = batch.intensity[i]
        else:
            nx, ny = evaluate_plane(batch, i, 1, x, y), evaluate_plane(batch, i, 2, x, y)
            nz = evaluate_plane(batch, i, 3, x, y)
            facing = nx * light[0] + ny * light[1] + nz * light[2]
            cosine = compute_sqrt(min(facing * facing / (nx * nx + ny * ny + nz * nz), 1))
            intensity = truncate_to_int(compute_phong(cosine))

        # A sliver's plane is inexact: too high a value is clamped, and a negative one never wins.
        w = truncate_to_int(min(evaluate_plane(batch, i, 0, x, y), batch.max_w[i]))
        block = (row * framebuffer.shape[1] + column) * LANE_COUNT
        samples = apply_mask(coverage, w & ~255 | intensity)
        store_vector(framebuffer, block, max(samples, load_vector(framebuffer, block)))
        if counts.ndim == 3:  # resolved at compile time
            store_vector(counts, block, load_vector(counts, block) + apply_mask(coverage, 1))
