"""Orient a mesh and dispatch it to the selected renderer."""

from typing import TYPE_CHECKING

import numpy as np

from ..data.mesh import Mesh, Paint
from . import egl
from .measures import Measures, compute_measures
from .options import RenderOptions

if TYPE_CHECKING:
    from .normalisation import NormalisedMesh


def render_views(
    mesh: Mesh, options: RenderOptions, up: str = "z", content_hash: str = ""
) -> np.ndarray:
    """Return the views of `mesh` as (V, size, size) uint8, or (V, size, size, 3) in colour.

    With `options.maps`, they are (V, 4, size, size): each view, then its three maps.
    `up` is the mesh's up axis. `content_hash` is hexadecimal, and seeds `options.rotate`.
    """
    from .normalisation import normalise_mesh
    from .pose import compute_rotation

    rotation = compute_rotation(mesh, options, up, content_hash)
    return render_normalised(normalise_mesh(mesh, rotation), mesh.paint, options)


def render_and_measure(
    mesh: Mesh, options: RenderOptions, up: str = "z", content_hash: str = ""
) -> tuple[np.ndarray, Measures]:
    """Return `render_views(...)` and `measure(mesh)`, normalising an unrotated mesh only once."""
    from .normalisation import IDENTITY, normalise_mesh
    from .pose import compute_rotation

    rotation, normalised = compute_rotation(mesh, options, up, content_hash), normalise_mesh(mesh)
    measures = compute_measures(mesh, normalised)
    if (rotation != IDENTITY).any():
        del normalised  # lowers the peak memory of a large scan
        normalised = normalise_mesh(mesh, rotation)
    return render_normalised(normalised, mesh.paint, options), measures


def render_normalised(
    normalised: "NormalisedMesh", paint: Paint | None, options: RenderOptions
) -> np.ndarray:
    from . import raster
    from .surface import deduplicate_faces, merge_points

    surface = merge_points(normalised)
    if options.renderer == "raster":
        return raster.render_surface(deduplicate_faces(surface), options)
    with egl.acquire_context():
        from . import gl

        return gl.render_surface(surface, paint, options)


def get_renderer_identity(options: RenderOptions) -> str:
    """Return "raster" or the OpenGL driver's name, for cache keys: drivers differ in output."""
    return "raster" if options.renderer == "raster" else egl.get_driver_name()
