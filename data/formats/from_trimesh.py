"""Convert in-memory trimesh objects."""

from typing import Any

import numpy as np

from ..mesh import Mesh, Paint
from .context import ReadContext
from .paint import create_paint
from .repair import validate_indices
from .validation import FormatError, make_no_surface_error


def convert_mesh(mesh: Any, context: ReadContext) -> Mesh:
    if hasattr(mesh, "to_mesh"):  # a scene
        mesh = mesh.to_mesh()
    if not hasattr(mesh, "faces"):
        raise make_no_surface_error(f"it is a {type(mesh).__name__}")
    vertices, faces = np.array(mesh.vertices, np.float64, order="C"), np.asarray(mesh.faces)
    if faces.size and (vertices.shape[1:], faces.shape[1:]) != ((3,), (3,)):
        raise FormatError(
            "is not made of triangles in 3D", "Pass (N, 3) vertices and (F, 3) faces."
        )
    faces = validate_indices(faces, len(vertices)).reshape(-1, 3)
    return Mesh(
        vertices,
        faces,
        paint=_convert_visual(mesh.visual, faces, context) if context.colour else None,
    )


def _convert_visual(visual: Any, faces: np.ndarray, context: ReadContext) -> Paint | None:
    if visual.kind == "vertex":
        return create_paint(len(faces), visual.vertex_colors[faces, :3])
    if visual.kind == "face":
        return create_paint(len(faces), visual.face_colors[:, None, :3])
    if visual.kind != "texture":
        return None
    material = visual.material
    image = getattr(material, "baseColorTexture", getattr(material, "image", None))
    if image is None or visual.uv is None:
        return create_paint(len(faces), np.array(material.main_color)[:3])
    context.images.append(np.array(image.convert("RGB")))
    # Ignore a SimpleMaterial's `diffuse`: trimesh defaults it to dark grey.
    tint = getattr(material, "baseColorFactor", None)
    return create_paint(len(faces), None if tint is None else tint[:3], visual.uv[faces], 0)
