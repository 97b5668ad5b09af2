"""Validation and repairs that apply to every format."""

from dataclasses import replace

import numpy as np

from ..mesh import Mesh, Paint
from .context import ReadContext
from .degenerate_faces import find_outlier_faces
from .validation import FormatError, check_limits, format_count, make_no_surface_error


def validate_indices(indices: np.ndarray, count: int, noun: str = "vertex") -> np.ndarray:
    """Return an int32 copy of `indices`, after checking that each is in [0, `count`)."""
    converted = indices.astype(np.int32, order="C")
    is_exact = np.can_cast(indices.dtype, np.int32) or (converted == indices).all()
    if not is_exact or (converted.size and converted.view(np.uint32).max() >= count):
        plural = "vertices" if noun == "vertex" else f"{noun}s"
        raise FormatError(f"has a {noun} index that is out of range for {count:,} {plural}")
    return converted


def repair_mesh(mesh: Mesh, context: ReadContext) -> Mesh:
    """Drop non-finite faces, zero-area outliers and unused vertices, and attach the images."""
    vertices = mesh.vertices
    check_limits(faces=len(mesh.faces), vertices=len(vertices))
    if not len(mesh.faces):
        raise make_no_surface_error(
            "it has only points or lines" if len(vertices) else "it has no faces"
        )

    if not np.isfinite(vertices).all():
        is_non_finite = np.take(~np.isfinite(vertices).all(axis=1), mesh.faces).any(axis=1)
        mesh = _drop_faces(mesh, np.flatnonzero(is_non_finite), "with NaN vertices", context)
    outliers = find_outlier_faces(vertices, mesh.faces)
    mesh = _drop_faces(mesh, outliers, "with zero area, outside the surface", context)

    faces, used = mesh.faces, np.zeros(len(vertices), bool)
    used[faces.astype(np.intp)] = True
    if not used.all():
        vertices = vertices.compress(used, axis=0)
        faces = (np.cumsum(used, dtype=np.int32) - 1).take(faces)
    paint = mesh.paint and replace(mesh.paint, images=tuple(context.images))
    unit = context.unit if context.unit and 0 < context.unit < np.inf else None
    return Mesh(vertices, faces, mesh.up, tuple(dict.fromkeys(context.repairs)), paint, unit)


def _drop_faces(mesh: Mesh, faces: np.ndarray, reason: str, context: ReadContext) -> Mesh:
    if not len(faces):
        return mesh
    context.repairs.append(f"dropped {format_count(len(faces), 'face')} {reason}")
    retained, paint = np.delete(np.arange(len(mesh.faces)), faces), mesh.paint
    paint = paint and Paint(paint.colours[retained], paint.uv[retained], paint.texture[retained])
    return replace(mesh, faces=mesh.faces[retained], paint=paint)
