import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.ndimage import binary_erosion
from scipy.spatial import Delaunay

from mvpipe.data import Mesh, MeshError
from mvpipe.render import RenderOptions, contact_sheet, load_rig, measure, render_views

RING = RenderOptions(load_rig("ring5"), size=96)
SQUARE = np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
TANGENT = np.tan(np.arcsin(1 / 3.5)) / 0.95  # of half the field of view, in sphere framing


def compute_difference(a, b):
    return abs(a.astype(int) - b)


def compute_phong(cosine, depth):
    highlight = np.maximum(np.cos(2 * np.arccos(cosine)), 0) ** 8
    return 255 * (0.17 + 0.77 * cosine + 0.06 * highlight) * 2.5 / depth


def generate_rays(back, size):
    """Return (size, size, 4, 3) directions through each pixel's samples, scaled to unit depth."""
    right = np.cross([0, 0, 1], back) / np.hypot(*back[:2])
    rows, columns = np.indices((size, size))[..., None]
    x = (columns + np.array([3, 7, 1, 5]) / 8) / size * 2 - 1
    y = 1 - (rows + np.array([1, 3, 5, 7]) / 8) / size * 2
    return TANGENT * (x[..., None] * right + y[..., None] * np.cross(back, right)) - back


def cast_rays(mesh, back, size):
    """Render a reference view by intersecting every ray with every triangle."""
    points = mesh.vertices - (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
    points /= np.linalg.norm(points, axis=1).max()
    directions = generate_rays(back, size)
    nearest, intensity = np.full((size, size, 4), np.inf), np.zeros((size, size, 4))
    for a, b, c in points[mesh.faces] - 3.5 * back:
        weights = directions @ np.linalg.inv([a, b, c])
        depth = 1 / weights.sum(-1)
        hit = (weights >= 0).all(-1) & (depth < nearest)
        normal = np.cross(b - a, c - a)
        nearest[hit] = depth[hit]
        intensity[hit] = compute_phong(abs(normal @ back) / np.linalg.norm(normal), depth[hit])
    return intensity.mean(-1)


@pytest.mark.parametrize(("size", "count"), [(8, 80), (33, 500), (76, 80)])
def test_random_triangles_match_ray_caster(size, count):
    rng = np.random.default_rng(size)
    spread = 10 ** rng.uniform(-2, 0, (count, 3, 1))  # large, small and thin
    corners = rng.uniform(-1, 1, (count, 1, 3)) + spread * rng.normal(size=(count, 3, 3))
    mesh = Mesh(corners.reshape(-1, 3), np.arange(3 * count).reshape(-1, 3))
    options = RenderOptions(rng.normal(size=(3, 3)), size, "sphere")
    for view, back in zip(render_views(mesh, options), np.array(options.cameras), strict=True):
        assert (abs(view - cast_rays(mesh, back, size)) > 1.1).sum() <= 1  # a ray may graze an edge


def test_smooth_normals_match_analytic_sphere(build_mesh):
    back, sphere = np.array([0.6, 0, 0.8]), build_mesh(trimesh.creation.icosphere(3))
    direction = generate_rays(back, 96).mean(2)
    a, b = (direction**2).sum(-1), 3.5 * direction @ back
    discriminant = b**2 - a * (3.5**2 - 1)
    inside = discriminant > 0.2
    depth = (-b[inside] - discriminant[inside] ** 0.5) / a[inside]
    expected = compute_phong(3.5 - depth, depth)

    options = RenderOptions([back], 96, "sphere")
    flat = render_views(sphere, options)[0]
    smooth = render_views(sphere, replace(options, normals="smooth"))[0]
    assert abs(smooth[inside] - expected).mean() < 1 < 2 < abs(flat[inside] - expected).mean()
    assert (smooth > 0).mean() == pytest.approx(np.pi / 4 * 0.95**2, rel=0.02)


@pytest.mark.parametrize(("crease", "sharp"), [(0, True), (30, True), (31, False), (90, False)])
def test_edges_at_or_above_crease_angle_are_sharp(build_mesh, crease, sharp):
    prism = build_mesh(trimesh.creation.cylinder(1, 2, sections=12))
    smooth = render_views(prism, replace(RING, normals="smooth", crease=crease))
    assert (compute_difference(smooth, render_views(prism, RING)).max() <= 1) == sharp


@pytest.mark.parametrize("size", [64, 1024])
def test_no_cracks_or_z_fighting(size):
    rng = np.random.default_rng(0)
    inner = rng.uniform(-1, 1, (5000, 3)) * [1, 1, 0]
    points = np.vstack([SQUARE, inner, np.round(inner * 16) / 16])
    fine, coarse = Delaunay(points[:, :2]).simplices, np.array([[2, 1, 0], [0, 2, 3]])
    options = RenderOptions([[0, 0, 1], [1, 0, 1], [0.3, -1, 0.2]], size)
    expected = render_views(Mesh(points, coarse), options)
    interior = np.array([binary_erosion(view > 0, iterations=2) for view in expected])
    for faces in (fine, np.vstack([coarse, fine])):
        assert (
            compute_difference(render_views(Mesh(points, faces), options), expected)[interior].max()
            <= 1
        )


@pytest.mark.parametrize("normals", ["flat", "smooth"])
def test_views_are_invariant_to_order_winding_and_welding(bracket, normals):
    rng, options = np.random.default_rng(0), replace(RING, normals=normals)
    duplicated = np.vstack([bracket.faces, bracket.faces[::3]])
    faces = rng.permuted(rng.permutation(duplicated), axis=1)
    unwelded = np.vstack(
        [bracket.vertices[faces.ravel()], [[1e9, 0, np.nan]]]
    )  # one is unreferenced
    shuffled = Mesh(unwelded, np.arange(faces.size).reshape(-1, 3))
    assert np.array_equal(render_views(shuffled, options), render_views(bracket, options))


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (25.4, -3), (1, 5e6)])
def test_views_are_invariant_to_translation_and_scale(bracket, scale, shift):
    transformed = Mesh(bracket.vertices * scale + shift, bracket.faces)
    assert (
        compute_difference(render_views(transformed, RING), render_views(bracket, RING)).mean()
        < 0.002
    )


def test_tight_framing_centres_and_fills_every_view(bracket):
    cameras = [*load_rig("dodecahedron"), (0, 0, 1), (0, 0, -1), (1e-12, 0, 1)]
    for view in render_views(bracket, RenderOptions(cameras, size=200)):
        foreground = np.argwhere(view)
        assert foreground.min(0) + foreground.max(0) == pytest.approx([199, 199], abs=2)
        assert np.ptp(foreground, axis=0).max() == pytest.approx(190, abs=2)
        assert view.max() < 255


def test_concurrent_renders_are_byte_identical(bracket):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: render_views(bracket, RING).tobytes(), range(9)))
    assert len(set(results)) == 1


@pytest.mark.parametrize("fields", [{}, {"normals": "smooth"}, {"align": True}])
def test_degenerate_faces_render_black(fields):
    line = Mesh(np.array([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]]), np.array([[0, 1, 2], [0, 0, 1]]))
    assert not render_views(line, RenderOptions([[1, 0, 0], [0, 1, 0]], 16, **fields)).any()


@pytest.mark.parametrize(
    ("vertices", "faces"),
    [
        (SQUARE, np.empty((0, 3), int)),
        (SQUARE, [[0, 1, 2, 3]]),
        (SQUARE, [[0, 1, 4]]),
        (SQUARE, [[0, 1, -1]]),
        (SQUARE * 0, [[0, 1, 2]]),
        (np.vstack([SQUARE, [0, np.nan, 0]]), [[0, 4, 2]]),
        (np.vstack([SQUARE, [0, np.inf, 0]]), [[0, 4, 2]]),
    ],
)
def test_invalid_meshes_are_rejected(vertices, faces):
    with pytest.raises(MeshError):
        render_views(Mesh(vertices, np.array(faces)), RING)
    with pytest.raises(MeshError):
        measure(Mesh(vertices, np.array(faces)))


def test_cached_kernels_load_without_initialising_compiler():
    expected = render_views(Mesh(np.eye(3), np.array([[0, 1, 2]])), RING).sum()
    script = """
import sys, numpy as np
from mvpipe.data import Mesh
from mvpipe.render import RenderOptions, load_rig, render_views
mesh = Mesh(np.eye(3), np.array([[0, 1, 2]]))
print(render_views(mesh, RenderOptions(load_rig("ring5"), 96)).sum(), "scipy.linalg" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == f"{expected} False\n"
    )


def test_contact_sheet_has_one_row_per_shape():
    intensity, red = (
        np.full((3, 40, 40), 90, np.uint8),
        np.full((2, 9, 9, 3), [200, 0, 0], np.uint8),
    )
    sheet = contact_sheet([intensity, red], ["chair.off", "椅子\n.obj"], tile=50)
    assert sheet.width == 150
    assert sheet.getpixel((125, sheet.height // 2 - 5)) == (90, 90, 90)
    assert sheet.getpixel((75, sheet.height - 5)) == (200, 0, 0)
