"""Triangulate polygons with any number of corners."""

from typing import Any, NamedTuple

import mapbox_earcut
import numpy as np

from ..jit import inline, kernel
from ..mesh import Mesh
from .context import ReadContext
from .paint import create_paint
from .repair import validate_indices
from .validation import FormatError, check_limits, format_count

MAX_CONCAVE_CORNERS = 50_000  # ear clipping takes quadratic time


class Polygons(NamedTuple):
    """P polygons with a total of C corners."""

    vertices: np.ndarray  # (N, 3)
    corners: np.ndarray  # (C,) concatenated vertex indices
    sizes: np.ndarray  # (P,)
    colours: np.ndarray | None = None  # (C, 3) uint8
    uv: np.ndarray | None = None  # (C, 2)
    texture: np.ndarray | None = None  # (P,) index into the context's images, or -1


def expand_ranges(starts: np.ndarray, sizes: np.ndarray, step: int = 1) -> np.ndarray:
    """Concatenate the ranges of `sizes[i]` values that begin at `starts[i]`, with stride `step`."""
    offsets = np.repeat(starts - step * (np.cumsum(sizes) - sizes), sizes)
    offsets += np.arange(0, step * len(offsets), step)
    return offsets


def triangulate_polygons(polygons: Polygons, context: ReadContext) -> Mesh:
    vertices, corners, sizes, colours, uv, texture = polygons
    vertices = np.array(vertices, np.float64, order="C")  # a copy releases the file's buffer
    corners = validate_indices(corners, len(vertices)).ravel()
    triangles = None if (sizes == 3).all() else _split_polygons(vertices, corners, sizes, context)

    def gather_faces(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, 3, *values.shape[1:]) if triangles is None else values[triangles]

    faces = gather_faces(corners)
    if colours is None and texture is None:
        return Mesh(vertices, faces)
    paint = create_paint(
        len(faces),
        None if colours is None else gather_faces(colours),
        None if uv is None else gather_faces(uv),
        -1 if texture is None else gather_faces(np.repeat(texture, sizes))[:, 0],
    )
    return Mesh(vertices, faces, paint=paint)


def triangulate_fan(corners: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(corners[:1], corners[1:-1], corners[2:]), axis=1)


def triangulate_strip(corners: np.ndarray) -> np.ndarray:
    triangles = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    triangles[1::2] = triangles[1::2, ::-1]
    return triangles


def triangulate_rings(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return (F, 3) offsets into `points`: an outline and its holes, of `sizes` corners each."""
    outline = points[: sizes[0]] - points[0]
    normal = np.cross(outline[:-1], outline[1:]).sum(axis=0)
    if not np.isfinite(points).all():
        raise FormatError("has a NaN vertex in a polygon with holes")
    projected = _project_polygons(points, np.array([len(points)]), normal[None])
    ring_ends = np.cumsum(sizes[sizes > 0]).astype(np.uint32)
    return mapbox_earcut.triangulate_float64(projected, ring_ends).reshape(-1, 3)


def _split_polygons(
    vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray, context: ReadContext
) -> np.ndarray:
    """Return (F, 3) offsets into `corners`. Use a fan where it is valid, and otherwise earcut."""
    sizes = sizes.astype(np.int64)
    starts = np.cumsum(sizes) - sizes
    if (is_short := sizes < 3).any():
        count_text = format_count(int(is_short.sum()), "face")
        context.repairs.append(f"dropped {count_text} with fewer than three corners")
        starts, sizes = starts[~is_short], sizes[~is_short]
    count = int((sizes - 2).sum())
    check_limits(faces=count)
    triangles, normals = np.empty((count, 3), np.int32), np.zeros((len(sizes), 3))
    _triangulate_fans(vertices, corners, starts, sizes, triangles, normals)

    if (is_concave := normals.any(axis=1)).any():
        offsets = expand_ranges(starts[is_concave], sizes[is_concave])
        ears = _clip_ears(vertices[corners[offsets]], sizes[is_concave], normals[is_concave])
        triangles = np.concatenate([triangles[np.repeat(~is_concave, sizes - 2)], offsets[ears]])
    return triangles


def _project_polygons(points: np.ndarray, sizes: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return `points` in 2D, with each polygon anticlockwise, as earcut's triangles are."""
    if sizes.max() > MAX_CONCAVE_CORNERS:
        cause = f"has a concave polygon with {sizes.max():,} corners"
        advice = "Export it as triangles."
        raise FormatError(f"{cause}, over the limit of {MAX_CONCAVE_CORNERS:,}", advice)
    axes = np.abs(normals).argmax(axis=1)[:, None]
    planes = axes - np.where(np.take_along_axis(normals, axes, 1) > 0, [2, 1], [1, 2])
    points = points - np.repeat(points[np.cumsum(sizes) - sizes], sizes, axis=0)
    return np.take_along_axis(points, np.repeat(planes, sizes, axis=0), 1)


def _clip_ears(points: np.ndarray, sizes: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return (F, 3) offsets into `points`, the concatenated corners of the polygons."""
    starts, outlines = np.cumsum(sizes) - sizes, _project_polygons(points, sizes, normals)
    ear_lists = []
    for outline, ring in zip(
        np.split(outlines, starts[1:]), sizes.astype(np.uint32)[:, None], strict=True
    ):
        ears = mapbox_earcut.triangulate_float64(outline, ring)
        is_complete = len(ears) == 3 * (len(outline) - 2)
        ear_lists.append(ears if is_complete else _add_collinear_ears(ears, outline))
    offsets = np.repeat(starts, [len(ears) for ears in ear_lists])
    return (np.concatenate(ear_lists) + offsets).reshape(-1, 3)


def _add_collinear_ears(ears: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Add the corners that earcut skips as collinear: in a non-planar polygon they span area."""
    slivers, used, tolerance = [], sorted(set(ears.tolist())), 1e-9 * np.abs(outline).max() ** 2
    for first, last in zip(used, used[1:] + used[:1], strict=True):
        for step in range(1, (last - first) % len(outline)):
            ear = [first, (first + step) % len(outline), (first + step + 1) % len(outline)]
            (ux, uy), (vx, vy) = outline[ear[1:]] - outline[first]
            if abs(ux * vy - uy * vx) <= tolerance:
                slivers += ear
    return np.append(ears, np.array(slivers, np.uint32))


@inline
def _compute_normal(points: np.ndarray, a: Any, b: Any, c: Any) -> tuple[float, float, float]:
    ux, vx = points[b, 0] - points[a, 0], points[c, 0] - points[a, 0]
    uy, vy = points[b, 1] - points[a, 1], points[c, 1] - points[a, 1]
    uz, vz = points[b, 2] - points[a, 2], points[c, 2] - points[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx


@kernel
def _triangulate_fans(
    vertices: np.ndarray,
    corners: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    triangles: np.ndarray,
    normals: np.ndarray,
) -> None:
    """Write each polygon's fan to `triangles`. Set `normals` where a triangle is inverted."""
    face = 0
    for polygon in range(len(sizes)):
        start, size = starts[polygon], sizes[polygon]
        nx = ny = nz = 0.0
        for i in range(start + 1, start + size - 1):
            x, y, z = _compute_normal(vertices, corners[start], corners[i], corners[i + 1])
            nx, ny, nz = nx + x, ny + y, nz + z
        is_inverted = False
        for shift in range(2 if size == 4 else 1):  # one of a quad's diagonals is inside it
            is_inverted = False
            for i in range(size - 2):
                a, b, c = start + shift, start + shift + i + 1, start + (shift + i + 2) % size
                triangles[face + i, 0], triangles[face + i, 1], triangles[face + i, 2] = a, b, c
                x, y, z = _compute_normal(vertices, corners[a], corners[b], corners[c])
                is_inverted |= x * nx + y * ny + z * nz < 0
            if not is_inverted:
                break
        if is_inverted and size > 4 and np.isfinite(nx + ny + nz):
            normals[polygon, 0], normals[polygon, 1], normals[polygon, 2] = nx, ny, nz
        face += size - 2
