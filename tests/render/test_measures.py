import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from mvpipe.data import Mesh
from mvpipe.render import RenderOptions, load_rig, measure, render_and_measure, render_views


def test_measures_ignore_offset_and_unreferenced_vertices(build_mesh):
    cube = build_mesh(trimesh.creation.box([2, 2, 2]))
    measures = measure(Mesh(np.vstack([cube.vertices + 5e6, [0, 0, 0]]), cube.faces))
    assert measures.dimensions == (2, 2, 2)
    assert measures.radius == pytest.approx((1 + 1 / 3 + 1 / 3) ** 0.5)


def test_radius_scales_and_is_invariant_to_pose_and_tessellation(bracket):
    vertices, faces = trimesh.remesh.subdivide(bracket.vertices, bracket.faces, np.arange(12))
    other = Mesh(Rotation.random(rng=0).apply(vertices) * 3, faces)
    assert measure(other).radius == pytest.approx(3 * measure(bracket).radius)


@pytest.mark.parametrize(("up", "fields"), [("z", {}), ("y", {}), ("z", {"rotate": "so3"})])
def test_render_and_measure_equals_separate_calls(bracket, up, fields):
    unwelded = bracket.vertices[bracket.faces.ravel()]
    mesh = Mesh(unwelded, np.arange(len(unwelded)).reshape(-1, 3))
    options = RenderOptions(load_rig("ring2"), 32, **fields)
    views, measures = render_and_measure(mesh, options, up, "ab")
    assert np.array_equal(views, render_views(mesh, options, up, "ab"))
    assert measures == measure(mesh)


def test_geometry_hash_ignores_order_welding_and_float64_precision(bracket):
    rng = np.random.default_rng(0)
    faces = rng.permuted(rng.permutation(bracket.faces), axis=1)
    unwelded = bracket.vertices[faces.ravel()].astype(np.float32)
    unwelded[unwelded == 0] = -0.0
    other = Mesh(unwelded, np.arange(faces.size).reshape(-1, 3))
    assert measure(other).geometry == measure(bracket).geometry


def test_geometry_hash_distinguishes_meshes(bracket):
    vertices, faces = bracket.vertices, bracket.faces
    perturbed, reconnected = vertices.copy(), faces.copy()
    perturbed[0, 2] *= 1 + 1e-6
    reconnected[[0, 20], 0] = faces[[20, 0], 0]
    meshes = [
        bracket,
        Mesh(perturbed, faces),
        Mesh(vertices, reconnected),
        Mesh(vertices, faces[1:]),
        Mesh(vertices * 2, faces),
        Mesh(vertices * [-1, 1, 1], faces),
        Mesh(vertices[:, [1, 0, 2]], faces),
    ]
    assert len({measure(mesh).geometry for mesh in meshes}) == len(meshes)
