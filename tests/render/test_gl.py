import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from mvpipe.data.mesh import Mesh, Paint
from mvpipe.render import RenderOptions, get_renderer_identity, load_rig, render_views

GL = RenderOptions([*load_rig("ring3"), (0, 0, 1)], size=96, renderer="gl")
ABOVE_AND_BELOW = RenderOptions([(0, 0, 1), (0.3, 0.2, -1)], size=65, renderer="gl", colour=True)
SQUARE = np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
FACES = np.array([[0, 1, 2], [0, 2, 3]])
RED, GREEN, BLUE = 255 * np.eye(3, dtype=np.uint8)
START_GL_SCRIPT = """
from mvpipe.render import RenderOptions, get_renderer_identity
get_renderer_identity(RenderOptions([[1, 0, 0]], renderer="gl"))
"""


def build_painted_square(faces, colours, texture=-1, images=()):
    paint = Paint(
        np.broadcast_to(colours, (len(faces), 3, 3)).astype(np.uint8),
        ((SQUARE[faces, :2] + 1) / 2).astype(np.float32),
        np.broadcast_to(texture, len(faces)).astype(np.int32),
        images,
    )
    return Mesh(SQUARE, faces, paint=paint)


def get_corner_channels(view):
    """Return the argmax channel at the top left, top right, bottom left and bottom right."""
    return view[[8, 8, -8, -8], [8, -8, 8, -8]].argmax(-1).tolist()


def run_script(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("fields", [{}, {"framing": "sphere", "size": 75}, {"normals": "smooth"}])
def test_grey_matches_rasteriser(egl, bracket, fields):
    gl = render_views(bracket, replace(GL, **fields))
    raster = render_views(bracket, replace(GL, renderer="raster", **fields))
    union = (gl > 0) | (raster > 0)
    assert ((gl > 0) & (raster > 0)).sum() / union.sum() > 0.98
    assert abs(gl.astype(int) - raster)[union].mean() < 3


def test_unpainted_and_white_meshes_render_grey_in_colour_mode(egl, bracket):
    colour = render_views(bracket, replace(GL, colour=True))
    assert np.array_equal(colour, np.stack([render_views(bracket, GL)] * 3, axis=-1))
    white = render_views(build_painted_square(FACES, 255), replace(GL, colour=True))
    assert abs(white[..., 1] - render_views(Mesh(SQUARE, FACES), GL).astype(int)).mean() < 0.5


@pytest.mark.parametrize("normals", ["flat", "smooth"])
def test_vertex_colours_map_to_corners(egl, normals):
    faces = np.array([[2, 1, 0], [3, 0, 2]])
    mesh = build_painted_square(faces, np.array([RED, GREEN, BLUE, GREEN])[faces])
    view, _ = render_views(mesh, replace(ABOVE_AND_BELOW, normals=normals))
    assert get_corner_channels(view) == [1, 2, 0, 1]


def test_black_albedo_is_raised_to_minimum(egl):
    _, oblique = render_views(build_painted_square(FACES, 0), ABOVE_AND_BELOW)
    assert 25 < oblique[32, 32].min() < 60


def test_texture_orientation(egl):
    image = np.array([[RED, GREEN], [BLUE, RED]]).repeat(7, axis=0).repeat(9, axis=1)
    view, _ = render_views(build_painted_square(FACES, 255, 0, (image,)), ABOVE_AND_BELOW)
    assert get_corner_channels(view) == [0, 1, 2, 0]


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 40_000, 3)])
def test_texture_modulates_only_assigned_faces(egl, shape):
    images = np.zeros((2, 2, 3), np.uint8), np.full(shape, [0, 255, 255], np.uint8)
    view, _ = render_views(
        build_painted_square(FACES, [255, 128, 0], [1, -1], images), ABOVE_AND_BELOW
    )
    assert view[8, 8].argmax() == 0
    assert view[-8, -8].argmax() == 1


@pytest.mark.parametrize("back_faces", [FACES[:, ::-1], [[3, 1, 0], [3, 2, 1]]])
def test_two_sided_sheet_shows_front_face(egl, back_faces):
    mesh = build_painted_square(
        np.vstack([back_faces, FACES]), np.array([BLUE, BLUE, RED, RED])[:, None]
    )
    above, below = render_views(mesh, ABOVE_AND_BELOW)
    assert above[..., 2].max() < 20 < above[..., 0].max()
    assert below[..., 0].max() < 20 < below[..., 2].max()


def test_concurrent_renders_are_byte_identical(egl, bracket):
    jobs = [(bracket, GL), (build_painted_square(FACES, RED), ABOVE_AND_BELOW)] * 4
    expected = [render_views(*job).tobytes() for job in jobs[:2]]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda job: render_views(*job).tobytes(), jobs)) == expected * 4


def test_identity_contains_driver_version(egl):
    assert "OpenGL 4." in get_renderer_identity(GL)


def test_torchvision_imports_after_gl_initialisation(egl):
    result = run_script(
        START_GL_SCRIPT + "import sys\nassert 'torch' not in sys.modules\nimport torchvision"
    )
    assert result.returncode == 0, result.stderr


def test_missing_driver_error_names_package(tmp_path):
    result = run_script(START_GL_SCRIPT, __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "none.json"))
    assert "MvpipeError" in result.stderr
    assert "apt install libegl1" in result.stderr
