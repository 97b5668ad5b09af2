from dataclasses import replace

import numpy as np
import pytest
import trimesh

from mvpipe.data import Mesh, MvpipeError
from mvpipe.render import RenderOptions, load_rig, render_views

SIZE = 60  # not a multiple of 8, so the framebuffer is padded
FROM_ABOVE = RenderOptions([(0, 0, 1)], SIZE, maps=True)
CENTRE = SIZE // 2


def render_boxes(*bounds, options=FROM_ABOVE):
    """Return the first view of axis-aligned boxes, then its depth, occlusion and X-ray maps."""
    mesh = trimesh.util.concatenate([trimesh.creation.box(bounds=item) for item in bounds])
    return render_views(Mesh(mesh.vertices, mesh.faces), options)[0].astype(int)


@pytest.mark.parametrize("normals", ["flat", "smooth"])
def test_maps_leave_views_unchanged(normals):
    torus = trimesh.creation.torus(2, 1)
    mesh = Mesh(torus.vertices, torus.faces)
    options = RenderOptions(load_rig("ring5"), SIZE, normals=normals)
    views = render_views(mesh, replace(options, maps=True))
    assert (views.shape, views.dtype) == ((5, 4, SIZE, SIZE), np.uint8)
    assert np.array_equal(views[:, 0], render_views(mesh, options))
    assert ((views > 0) == (views[:, :1] > 0)).all()  # every map has the view's silhouette
    last = render_views(mesh, replace(options, cameras=options.cameras[-1:], maps=True))
    assert np.array_equal(views[-1], last[0])


@pytest.mark.parametrize("box_count", [1, 2, 3])
def test_xray_counts_hidden_surfaces(box_count):
    xray = render_boxes(*[[[-r] * 3, [r] * 3] for r in (4, 2, 1)[:box_count]])[3]
    surface_count = 2 * box_count
    assert xray[CENTRE, CENTRE + 2] == round(255 * surface_count / (surface_count + 4))
    assert xray[CENTRE, 4] == 85  # the outer box alone


def test_depth_is_linear_in_inverse_distance():
    tops = np.array([0.1, 1, 2])
    depth = render_boxes(*[[[2 * i, 0, 0], [2 * i + 2, 6, top]] for i, top in enumerate(tops)])[1]
    radius = np.linalg.norm([3, 3, 1])
    inverse = 1 / (3.5 - (tops - 1) / radius)
    expected = 55 + 200 * (inverse - inverse[0]) / (inverse[2] - inverse[0])
    assert depth[CENTRE, [12, CENTRE, 48]] == pytest.approx(expected, abs=1)


def test_flat_face_has_uniform_depth():
    assert set(render_boxes([[0, 0, 0], [5, 5, 1]])[1, 4:-4, 4:-4].flat) == {255}


def test_convex_shape_is_not_occluded():
    oblique = replace(FROM_ABOVE, cameras=[(3, 2, 1)])
    view, _, occlusion, _ = render_boxes([[0, 0, 0], [3, 2, 1]], options=oblique)
    assert np.percentile((view - occlusion)[view > 0], 90) <= 2


@pytest.mark.parametrize("size", [SIZE, 4 * SIZE])
def test_surface_is_occluded_only_beside_a_step(size):
    boxes = [[0, 0, 0], [8, 8, 1]], [[4, 0, 1], [8, 8, 2]]
    view, depth, occlusion, _ = render_boxes(*boxes, options=replace(FROM_ABOVE, size=size))
    ratios = occlusion[size // 2] / view[size // 2].clip(1)
    step = np.argmax(depth[size // 2] == 255)
    assert ratios[step - 2 * size // SIZE] < 0.8
    assert ratios[[size // 4, step + 1, 3 * size // 4]] == pytest.approx(1, abs=0.01)


def test_opengl_refuses_maps():
    with pytest.raises(MvpipeError, match="--no-maps"):
        replace(FROM_ABOVE, renderer="gl")
