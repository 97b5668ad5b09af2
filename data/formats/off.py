"""OFF, with colours, normals, comments, and ModelNet's counts joined to the keyword."""

import re

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .paint import DEFAULT_GREY, quantise_colours
from .polygons import Polygons, expand_ranges, triangulate_polygons
from .repair import validate_indices
from .text import normalise_text
from .tokeniser import read_rows
from .validation import FormatError, check_limits, make_truncation_error

KEYWORD = re.compile(rb"(?:\s++|#[^\r\n]*+)*+(?:([STCN4]{0,6})OFF([ \t]+BINARY)?)?", re.IGNORECASE)


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    data = normalise_text(data)
    keyword = KEYWORD.match(data)
    assert keyword  # every part of it is optional
    flags = keyword[1] or b""
    if keyword[2] or b"4" in flags or b"n" in flags:
        raise FormatError("is binary or non-3D OFF", "Export it as text OFF or PLY.")
    values, starts = read_rows(data, keyword.end())
    vertex_count, face_count = _read_counts(values, starts)

    vertex_rows = starts[1 : vertex_count + 2]
    face_rows = starts[vertex_count + 1 : vertex_count + face_count + 2]
    vertices = _get_columns(values, vertex_rows, 0, 3)
    if vertices is None:
        raise FormatError("has a vertex with fewer than three coordinates")
    sizes, value_counts = values[face_rows[:-1]], np.diff(face_rows) - 1
    if not (is_valid := (sizes >= 0) & (sizes <= value_counts) & (sizes == np.floor(sizes))).all():
        if is_valid[:-1].all():
            raise make_truncation_error(face_count - 1, face_count, "faces")
        raise FormatError(f"has too few vertex indices in face {is_valid.argmin() + 1:,}")
    sizes = sizes.astype(np.int64)
    corners = _get_columns(values, face_rows, 1, 3) if (sizes == 3).all() else None
    if corners is None:
        corners = values[expand_ranges(face_rows[:-1] + 1, sizes)]

    colours = None
    if context.colour and (has_colour := value_counts - sizes >= 3).any():
        colours = np.full((face_count, 3), DEFAULT_GREY, np.uint8)
        colour_starts = (face_rows[:-1] + 1 + sizes)[has_colour, None]
        colours[has_colour] = quantise_colours(values[colour_starts + range(3)])
        colours = np.repeat(colours, sizes, axis=0)
    elif context.colour and b"C" in flags.upper():
        table = _get_columns(values, vertex_rows, 6 if b"N" in flags else 3, 3)
        if table is not None and len(table):
            colours = quantise_colours(table)[validate_indices(corners, len(table)).ravel()]
    return triangulate_polygons(Polygons(vertices, corners, sizes, colours), context)


def _read_counts(values: np.ndarray, starts: np.ndarray) -> tuple[int, int]:
    """Return the declared vertex and face counts, validated against the number of rows."""
    counts = values[: starts[1]].tolist() if len(starts) > 1 and starts[1] <= 3 else []
    if len(counts) < 2 or not all(count >= 0 and count.is_integer() for count in counts):
        raise FormatError("does not begin with its vertex, face and edge counts")
    vertex_count, face_count = int(counts[0]), int(counts[1])
    check_limits(faces=face_count, vertices=vertex_count)
    row_count = len(starts) - 2
    if row_count < vertex_count:
        raise make_truncation_error(row_count, vertex_count, "vertices")
    if row_count < vertex_count + face_count:
        raise make_truncation_error(row_count - vertex_count, face_count, "faces")
    if (np.diff(starts[vertex_count + face_count + 1 :]) > 3).any():  # a list of edges may follow
        raise FormatError(f"has more than the declared {face_count:,} faces")
    return vertex_count, face_count


def _get_columns(values: np.ndarray, rows: np.ndarray, first: int, count: int) -> np.ndarray | None:
    """Return `count` columns from index `first` of each row, or None if a row is too short."""
    widths = np.diff(rows)
    if not len(widths):
        return np.empty((0, count))
    if (min_width := widths.min()) < first + count:
        return None
    if min_width * len(widths) == rows[-1] - rows[0]:
        return values[rows[0] : rows[-1]].reshape(-1, min_width)[:, first : first + count]
    return values[rows[:-1, None] + np.arange(first, first + count)]
