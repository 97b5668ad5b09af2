"""Convert a surface and its `Paint` to pyrender primitives."""

import numpy as np
from pyrender import MetallicRoughnessMaterial, Primitive

from ..data.mesh import Paint
from .normals import compute_flat_normals, compute_smooth_normals
from .options import RenderOptions
from .surface import Surface, deduplicate_faces

MAX_TEXTURE_SIZE = 8192  # pixels per side


def build_grey_primitives(surface: Surface, options: RenderOptions) -> list[Primitive]:
    points, faces = deduplicate_faces(surface)
    material = MetallicRoughnessMaterial(doubleSided=True)
    if options.normals == "flat":  # the shader derives flat normals, so points can be shared
        return [Primitive(points, indices=faces, material=material)]
    normals = compute_smooth_normals(points, faces, options.crease)
    return [Primitive(points[faces.ravel()], normals.reshape(-1, 3), material=material)]


def build_colour_primitives(
    surface: Surface, paint: Paint, options: RenderOptions
) -> list[Primitive]:
    """Return one primitive per texture, and one for the untextured faces."""
    points, faces = surface
    if options.normals == "smooth":
        normals = compute_smooth_normals(points, faces, options.crease)
    else:
        normals = compute_flat_normals(points, faces)[:, None].repeat(3, axis=1)
    # Duplicate faces get the same corner order, and so equal depths: this prevents z-fighting.
    corners = faces.argsort(axis=1) + 3 * np.arange(len(faces))[:, None]
    face_order = paint.texture.argsort(kind="stable")
    textures, starts = np.unique(paint.texture[face_order], return_index=True)

    primitives = []
    for texture, group in zip(textures, np.split(face_order, starts[1:]), strict=True):
        indices = corners[group].ravel()
        image = downsample_texture(paint.images[texture]) if texture >= 0 else None
        primitive = Primitive(
            positions=points[faces.ravel()[indices]],
            normals=normals.reshape(-1, 3)[indices],
            color_0=paint.colours.reshape(-1, 3)[indices],
            texcoord_0=None if image is None else paint.uv.reshape(-1, 2)[indices],
            material=MetallicRoughnessMaterial(baseColorTexture=image, doubleSided=True),
        )
        primitives.append(primitive)
    return primitives


def downsample_texture(image: np.ndarray) -> np.ndarray:
    row_step, column_step = (-(-side // MAX_TEXTURE_SIZE) for side in image.shape[:2])
    return image[::row_step, ::column_step]
