"""The OpenGL renderer: pyrender with a Phong shader. Use it inside `egl.acquire_context()`."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyrender
from OpenGL import GL
from OpenGL.arrays.ctypesparameters import CtypesParameterHandler
from pyrender.shader_program import ShaderProgramCache

from ..data.mesh import Paint
from . import lighting
from .camera import CAMERA_DISTANCE, Window, generate_projections
from .options import RenderOptions
from .primitives import build_colour_primitives, build_grey_primitives
from .surface import Surface

RENDER_FLAGS = pyrender.RenderFlags.OFFSCREEN | pyrender.RenderFlags.FLAT  # no pyrender lights
NEAR, FAR = CAMERA_DISTANCE - 1.01, CAMERA_DISTANCE + 1.01

# Python 3.12 moved a ctypes class that PyOpenGL 3.1.0 looks up by name when it makes a texture.
CtypesParameterHandler().register(CtypesParameterHandler.HANDLED_TYPES[0])


class PhongProgramCache(ShaderProgramCache):
    """Substitutes the Phong shaders for any program that pyrender requests."""

    def get_program(self, *_: Any, defines: Any = None, **__: Any) -> Any:
        constants = {name: value for name, value in vars(lighting).items() if name.isupper()}
        return super().get_program("phong.vert", "phong.frag", defines=defines | constants)


class Renderer(pyrender.Renderer):
    """Uses the matrices in `camera_matrices`, and skips the depth readback."""

    def __init__(self) -> None:
        super().__init__(1, 1)
        self._program_cache = PhongProgramCache(Path(__file__).parent)
        self.camera_matrices = np.eye(4), np.eye(4)

    def _get_camera_matrices(self, scene: Any) -> Any:
        return self.camera_matrices

    def _read_main_framebuffer(self, scene: Any, flags: Any) -> Any:
        size = self.viewport_width
        rectangle = 0, 0, size, size
        GL.glBindFramebuffer(GL.GL_READ_FRAMEBUFFER, self._main_fb_ms)
        GL.glBindFramebuffer(GL.GL_DRAW_FRAMEBUFFER, self._main_fb)
        GL.glBlitFramebuffer(*rectangle, *rectangle, GL.GL_COLOR_BUFFER_BIT, GL.GL_NEAREST)
        GL.glBindFramebuffer(GL.GL_READ_FRAMEBUFFER, self._main_fb)
        pixels: Any = GL.glReadPixels(*rectangle, GL.GL_RGBA, GL.GL_UNSIGNED_BYTE)
        return np.frombuffer(pixels, np.uint8).reshape(size, size, 4)


@cache
def get_renderer() -> Renderer:
    return Renderer()


def render_surface(surface: Surface, paint: Paint | None, options: RenderOptions) -> np.ndarray:
    if options.colour and paint is not None:
        primitives = build_colour_primitives(surface, paint, options)
    else:
        primitives = build_grey_primitives(surface, options)
    scene = pyrender.Scene(bg_color=np.zeros(4))
    scene.add(pyrender.Mesh(primitives))
    scene.add(pyrender.PerspectiveCamera(1))  # required by pyrender, but unused

    renderer = get_renderer()
    renderer.viewport_width = renderer.viewport_height = options.size
    channels = slice(3) if options.colour else 0
    views = []
    for axes, window, _ in generate_projections(surface.points, options):
        renderer.camera_matrices = build_view_matrix(axes), build_projection_matrix(window)
        pixels: Any = renderer.render(scene, RENDER_FLAGS)
        views.append(pixels[:, :, channels])
    return np.stack(views)


def build_view_matrix(axes: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[2, 3] = axes, -CAMERA_DISTANCE
    return matrix


def build_projection_matrix(window: Window) -> np.ndarray:
    """Flip the Y axis, because OpenGL returns the bottom row first."""
    x, y, half_width = window
    return np.array(
        [
            [1 / half_width, 0, x / half_width, 0],
            [0, -1 / half_width, -y / half_width, 0],
            [0, 0, (FAR + NEAR) / (NEAR - FAR), 2 * FAR * NEAR / (NEAR - FAR)],
            [0, 0, -1, 0],
        ]
    )
