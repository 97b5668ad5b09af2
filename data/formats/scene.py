"""Flatten a scene graph of transformed instances into one mesh."""

from dataclasses import dataclass, field

import numpy as np

from ..mesh import Mesh, Paint
from .paint import create_paint
from .validation import FormatError, check_limits

MAX_DEPTH = 400
IDENTITY = np.eye(4).tolist()


@dataclass(eq=False)
class Node:
    """A scene graph node. A node or a mesh can have several parents."""

    children: list["Node | Mesh"] = field(default_factory=list)
    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))  # acts on column vectors


def select_used_vertices(count: int, corners: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray]:
    """Return a selector into `count` vertices, and `corners` remapped to that selection.

    This keeps many small parts from each copying one large shared array.
    """
    if corners.size >= count:
        return slice(count), corners
    used, remapped = np.unique(corners, return_inverse=True)
    return used, remapped.astype(np.int32)


def flatten_scene(root: Node, up: str | None = None) -> Mesh:
    faces, vertices, instances = _count_elements(root, {}, 0)
    check_limits(faces=faces, vertices=vertices, instances=instances)
    mesh_instances, stack = [], [(root, root.matrix)]
    while stack:
        node, matrix = stack.pop()
        mesh_instances += [(child, matrix) for child in node.children if isinstance(child, Mesh)]
        child_nodes = [child for child in node.children[::-1] if isinstance(child, Node)]
        stack += [(child, matrix @ child.matrix) for child in child_nodes]

    paint = create_paint(faces) if any(mesh.paint for mesh, _ in mesh_instances) else None
    merged = Mesh(np.empty((vertices, 3)), np.empty((faces, 3), np.int32), up, paint=paint)
    vertex_offset = face_offset = 0
    for mesh, matrix in mesh_instances:
        points = merged.vertices[vertex_offset : vertex_offset + len(mesh.vertices)]
        rows = slice(face_offset, face_offset + len(mesh.faces))
        order = slice(None, None, _transform_vertices(mesh.vertices, matrix.tolist(), points))
        np.add(mesh.faces[:, order], vertex_offset, out=merged.faces[rows])
        if paint and mesh.paint:
            _copy_paint(mesh.paint, paint, rows, order)
        vertex_offset, face_offset = vertex_offset + len(points), rows.stop
    return merged


def _transform_vertices(vertices: np.ndarray, matrix: list[list[float]], out: np.ndarray) -> int:
    """Write the transformed `vertices` to `out`. Return -1 if `matrix` reflects, else 1."""
    if matrix == IDENTITY:
        out[:] = vertices
        return 1
    # Avoid a matrix product: BLAS rounding depends on the processor.
    x, y, z = vertices.T.astype(np.float64, order="C")
    for axis, (a, b, c, shift) in enumerate(matrix[:3]):
        np.add(a * x + b * y + c * z, shift, out=out[:, axis])
    (a, b, c, _), (d, e, f, _), (g, h, i, _), _ = matrix
    return -1 if a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g) < 0 else 1


def _copy_paint(part: Paint, merged: Paint, rows: slice, order: slice) -> None:
    merged.colours[rows] = part.colours[:, order]
    merged.uv[rows] = part.uv[:, order]
    merged.texture[rows] = part.texture


def _count_elements(item: Node | Mesh, cache: dict[Node, tuple], depth: int) -> tuple[int, ...]:
    """Count the faces, vertices and nodes under `item` without expanding its instances."""
    if isinstance(item, Mesh):
        return len(item.faces), len(item.vertices), 0
    if depth > MAX_DEPTH:
        raise FormatError(f"has a node that contains itself, or nodes nested over {MAX_DEPTH} deep")
    if item not in cache:
        counts: list[tuple] = [(0, 0, 1)]
        for child in item.children:
            counts.append(_count_elements(child, cache, depth + 1))
        cache[item] = tuple(map(sum, zip(*counts, strict=True)))
    return cache[item]
