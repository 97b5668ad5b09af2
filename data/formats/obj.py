"""Wavefront OBJ."""

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .mtl import read_materials
from .obj_scan import Statements, scan_statements
from .paint import DEFAULT_GREY, WHITE, quantise_colours
from .polygons import Polygons, triangulate_polygons
from .repair import validate_indices
from .text import decode_name, normalise_text
from .validation import ZERO_RUN, FormatError, check_limits, make_zero_fill_error


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    data = normalise_text(data)
    if b"\0" in data and ZERO_RUN in data:  # the first test is much faster
        raise make_zero_fill_error()
    parsed = scan_statements(data, context.colour)
    check_limits(faces=len(parsed.sizes))
    if len(parsed.corners) and not data.endswith((b"\n", b"\r")):
        _check_last_line(data[-4096:].splitlines()[-1], parsed)
    polygons = Polygons(parsed.vertices, parsed.corners, parsed.sizes)
    if context.colour:
        polygons = _apply_materials(polygons, parsed, data, context)
    return triangulate_polygons(polygons, context)


def _check_last_line(line: bytes, parsed: Statements) -> None:
    """Detect truncation from an incomplete last `line`: OBJ has no counts and no terminator."""
    keyword, *tokeniser = line.partition(b"#")[0].lower().split() or [b""]
    slashes = [token.rstrip(b"/").count(b"/") for token in tokeniser]
    lacks_slashes = len(set(slashes[:-1])) == 1 and slashes[-1] < slashes[0]
    if keyword == b"f" and (parsed.sizes[-1] < 3 or lacks_slashes):
        raise FormatError("is truncated: its last face is incomplete")
    if keyword in (b"v", b"vt", b"vn") and len(parsed.vertices) - 3 > parsed.corners.max():
        raise FormatError("is truncated: its last vertices are followed by no faces")


def _apply_materials(
    polygons: Polygons, parsed: Statements, data: bytes, context: ReadContext
) -> Polygons:
    """Add colours to `polygons`. Precedence: tinted texture, vertex colour, material colour."""
    materials = read_materials(data, context)
    libraries_loaded = not context.repairs
    names = [decode_name(data[start:end]) for _, start, end in parsed.material_ranges.tolist()]
    slots = {name: slot for slot, name in enumerate(dict.fromkeys(names), 1)}  # 0 is no material
    tints = np.full((len(slots) + 1, 3), DEFAULT_GREY, np.uint8)
    images = np.full(len(slots) + 1, -1)
    scales, offsets = np.ones((2, len(slots) + 1, 2), np.float32)
    has_paint = False
    for name, slot in slots.items():
        if (material := materials.get(name)) is None:
            if libraries_loaded and name.lower() not in ("", "(null)", "none", "default"):
                context.repairs.append(f"skipped the material {name!r}, which is not defined")
            continue
        if material.image:
            images[slot] = context.load_texture(material.image, material.library)
            scales[slot], offsets[slot] = material.scale, material.offset
        if material.colour is not None and (images[slot] < 0 or material.colour.any()):
            tints[slot], has_paint = material.colour, True
        elif images[slot] >= 0:  # exporters write a black Kd to mean no tint
            tints[slot], has_paint = WHITE, True

    face_counts = np.diff(parsed.material_ranges[:, 0], prepend=0, append=len(parsed.sizes))
    face_slots = np.repeat(np.array([0, *(slots[name] for name in names)], np.int32), face_counts)
    corner_slots = np.repeat(face_slots, parsed.sizes)
    colours, texture, uv = tints[corner_slots], images[face_slots], None
    if (images >= 0).any() and len(parsed.uv):
        unmapped = np.flatnonzero((parsed.uv_corners < 0) | (parsed.uv_corners >= len(parsed.uv)))
        texture[np.searchsorted(np.cumsum(parsed.sizes), unmapped, side="right")] = -1
        uv = parsed.uv.take(parsed.uv_corners, axis=0, mode="clip")
        uv *= scales[corner_slots]
        uv += offsets[corner_slots]
    if (has_colour := ~np.isnan(parsed.colours[:, 0])).any():
        corners = validate_indices(parsed.corners, len(parsed.vertices))
        mask = has_colour[corners] & (uv is None or np.repeat(texture < 0, parsed.sizes))
        colours[mask], has_paint = quantise_colours(parsed.colours)[corners[mask]], True
    return polygons._replace(colours=colours, uv=uv, texture=texture) if has_paint else polygons
