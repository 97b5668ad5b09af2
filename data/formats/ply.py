"""PLY, binary and text."""

import numpy as np

from ..mesh import Mesh
from .context import ReadContext
from .paint import WHITE, quantise_colours
from .ply_header import normalise_ply, read_header
from .ply_records import Table, read_records
from .polygons import Polygons, triangulate_polygons
from .repair import validate_indices
from .validation import FormatError, check_limits, make_no_surface_error

RGB_PROPERTIES = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
UV_PROPERTIES = ("s t", "u v", "texture_u texture_v")


def read_mesh(data: bytes, context: ReadContext) -> Mesh:
    data = normalise_ply(data)
    header = read_header(data)
    counts = {element.name: element.record_count for element in header.elements}
    if len(counts) < len(header.elements):
        raise FormatError("declares an element twice")
    check_limits(faces=counts.get("face", 0), vertices=counts.get("vertex", 0))
    if not counts.get("face") and not counts.get("tristrips"):
        raise make_no_surface_error("it contains only points or lines")
    tables = read_records(data, header, context)
    vertex, face = tables.get("vertex", {}), tables.get("face", {})
    if (vertices := _stack_columns(vertex, "x y z")) is None:
        raise FormatError("has no vertices with x, y and z")

    corners, sizes = _get_vertex_indices(face) if face else np.empty((2, 0), np.int32)
    if "tristrips" in tables:
        triangles, face = _triangulate_strips(*_get_vertex_indices(tables["tristrips"])), {}
        corners, sizes = np.append(corners, triangles), np.append(sizes, [3] * len(triangles))
    polygons = Polygons(vertices, corners, sizes.astype(np.int32))
    if context.colour and len(sizes):
        polygons = _apply_colours(polygons, vertex, face, header.textures, context)
    return triangulate_polygons(polygons, context)


def _stack_columns(table: Table, *choices: str) -> np.ndarray | None:
    """Stack the first group of scalar properties in `choices` that `table` has, or return None."""
    for names in map(str.split, choices):
        if all(name in table and table[name].sizes is None for name in names):
            return np.stack([table[name].values for name in names], axis=1)
    return None


def _get_vertex_indices(table: Table) -> tuple[np.ndarray, np.ndarray]:
    column = table.get("vertex_indices") or table.get("vertex_index")
    if column is None or column.sizes is None:
        raise FormatError("has faces without a list named 'vertex_indices'")
    return column.values, column.sizes


def _triangulate_strips(indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the (F, 3) triangles of strips that end at -1 or at the end of their list."""
    indices = np.insert(indices.ravel().astype(np.float64), np.cumsum(sizes), -1)
    check_limits(faces=len(indices) - 3 * int((indices == -1).sum()))
    positions = np.arange(len(indices))
    separators = np.maximum.accumulate(np.where(indices == -1, positions, -1))
    flipped = (positions - separators)[:-2] % 2 == 0
    triangles = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    triangles[flipped] = triangles[flipped, ::-1]
    return triangles[(triangles != -1).all(axis=1)]


def _get_colours(table: Table) -> np.ndarray | None:
    for names in RGB_PROPERTIES:
        if (values := _stack_columns(table, names)) is not None:
            dtype = table[names.split()[0]].declared_dtype
            maximum = {"u1": 255, "u2": 65535}.get(dtype.str[1:])
            return quantise_colours(values, maximum or (None if dtype.kind == "f" else 255))
    return None


def _apply_colours(
    polygons: Polygons, vertex: Table, face: Table, links: list[str], context: ReadContext
) -> Polygons:
    """Add colours to `polygons`. Precedence: texture, vertex colour, face colour."""
    corners = validate_indices(polygons.corners, len(polygons.vertices)).ravel()
    sizes = polygons.sizes
    colours = uv = None
    if (by_vertex := _get_colours(vertex)) is not None:
        colours = by_vertex[corners]
    # MeshLab writes vertex and face colours, and fills the unused set with a constant.
    is_uniform = colours is None or (colours == colours[:1]).all()
    by_face = _get_colours(face) if is_uniform else None
    if by_face is not None and (colours is None or (by_face != by_face[0]).any()):
        colours = np.repeat(by_face, sizes, axis=0)

    if "texcoord" in face and np.array_equal(np.asarray(face["texcoord"].sizes), 2 * sizes):
        uv = face["texcoord"].values.reshape(-1, 2)
    elif links and (by_vertex := _stack_columns(vertex, *UV_PROPERTIES)) is not None:
        uv = by_vertex[corners]
    images = np.array([context.load_texture(link) for link in links] + [-1])
    if uv is None or images.max() < 0:
        return polygons._replace(colours=colours)
    slots = _stack_columns(face, "texnumber")
    slots = np.zeros(len(sizes), int) if slots is None else slots[:, 0].astype(int)
    texture = images[slots.clip(-1, len(links))]
    if colours is not None:
        colours[np.repeat(texture >= 0, sizes)] = WHITE
    return polygons._replace(colours=colours, uv=uv, texture=texture)
