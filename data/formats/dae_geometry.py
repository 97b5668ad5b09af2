"""The surface primitives of a COLLADA <geometry>."""

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .dae_file import Document, Element, find_input, make_count_error, read_index_rows, read_numbers
from .dae_paint import apply_material
from .polygons import (
    Polygons,
    triangulate_fan,
    triangulate_polygons,
    triangulate_rings,
    triangulate_strip,
)
from .repair import validate_indices
from .scene import select_used_vertices
from .validation import FormatError

SURFACE_TAGS = ("triangles", "polylist", "polygons", "tristrips", "trifans")


def find_primitives(geometry: Element) -> list[Element]:
    """Return the non-empty surface primitives of `geometry`."""
    if geometry.find("brep") is not None:
        raise FormatError("contains unsupported B-rep solids", "Export it as triangles.")
    return [
        element
        for element in geometry.iterfind("mesh/*")
        if element.tag in SURFACE_TAGS
        and (int(element.get("count", 0)) or any(text.strip() for text in element.itertext()))
    ]


def read_positions(document: Document, geometry: Element) -> np.ndarray:
    return document.read_input(find_input(geometry.find("mesh/vertices"), "POSITION"), 3)


def read_primitive(
    document: Document,
    primitive: Element,
    positions: np.ndarray,
    binding: Element | None,
    context: ReadContext,
) -> Mesh:
    """Triangulate `primitive` over `positions`. `binding` is its <instance_material>."""
    if (vertex_input := find_input(primitive, "VERTEX")) is None:
        raise FormatError(
            f"has no VERTEX input in the <{primitive.tag}> on line {primitive.sourceline}"
        )
    column = int(vertex_input.get("offset", 0))
    rows, sizes = _read_corners(primitive, positions, column)
    corners = validate_indices(rows[:, column], len(positions))
    used, local_corners = select_used_vertices(len(positions), corners)
    polygons = Polygons(positions[used], local_corners, sizes)
    if context.colour:
        polygons = apply_material(document, primitive, binding, polygons, rows, context)
    mesh = triangulate_polygons(polygons, context)
    context.reserve_capacity(faces=len(mesh.faces), vertices=len(mesh.vertices))
    return mesh


def _read_corners(
    primitive: Element, positions: np.ndarray, column: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return one row of input indices per corner, and the corner count of each polygon."""
    lists = [read_index_rows(primitive, element) for element in primitive.iterfind("p")]
    sizes = [len(rows) for rows in lists]
    for polygon in primitive.iterfind("ph"):
        rings = [read_index_rows(primitive, ring) for ring in polygon.iter("p", "h")]
        rows = np.concatenate(rings)
        points = positions[validate_indices(rows[:, column], len(positions))]
        triangles = triangulate_rings(points, np.array([len(ring) for ring in rings]))
        lists.append(rows[triangles.ravel()])
        sizes += [3] * len(triangles)
    record_count = len(lists)
    if primitive.tag in ("tristrips", "trifans"):
        triangulate = triangulate_strip if primitive.tag == "tristrips" else triangulate_fan
        lists = [rows[triangulate(np.arange(len(rows))).ravel()] for rows in lists]
    rows = np.concatenate(lists or [read_index_rows(primitive, None)])
    if primitive.tag == "polylist":
        sizes = read_numbers(primitive.find("vcount"))
    elif primitive.tag != "polygons":
        sizes = np.full(len(rows) // 3, 3)
    sizes = np.array(sizes, np.int64)
    if primitive.tag in ("triangles", "polylist"):
        record_count = len(sizes)
    is_complete = record_count >= int(primitive.get("count", 0)) and sizes.sum() == len(rows)
    if not is_complete or ((sizes < 0) | (sizes > len(rows))).any():
        raise make_count_error(primitive)
    return rows, sizes
