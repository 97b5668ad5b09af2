from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation
from scipy.stats import kstest
from trimesh.creation import box, cylinder

from mvpipe.data import Mesh, MvpipeError
from mvpipe.render import RenderOptions, load_rig, render_views
from mvpipe.render.pose import compute_rotation, sample_rotation

UNALIGNED = RenderOptions(load_rig("dodecahedron")[::3], size=64)
ALIGNED = replace(UNALIGNED, align=True)


def build_stud(x, y, z):
    return box([0.2] * 3).apply_translation([x, y, z])


def build_teeth(count):
    transforms = [
        trimesh.transformations.euler_matrix(0, 0, 2 * np.pi * k / count) for k in range(count)
    ]
    return [build_stud(1, 0, 0).apply_transform(rotation) for rotation in transforms]


PARTS = {
    "brick": [box([1, 2, 3])],
    "square plate": [box([2, 2, 0.1])],
    "nearly square plate with a stud": [box([4, 4, 0.1]), build_stud(0.5, 0.2, 0.1)],
    "bolt": [cylinder(0.3, 3, 32), cylinder(0.6, 0.4, 6).apply_translation([0, 0, 1.5])],
    "wedge": [cylinder(1, 5, 3)],
    "gear": [cylinder(0.95, 0.1, 34), *build_teeth(17)],
    "cube": [box()],
    "cube with a stud": [box([4] * 3), build_stud(2, 0.5, 1)],
    "tetrahedron": [trimesh.convex.convex_hull([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])],
    "centrosymmetric": [box([3, 2, 1]), build_stud(1, 0.5, 0.6), build_stud(-1, -0.5, -0.6)],
}


def compute_mean_error(a, b):
    return abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("name", PARTS)
def test_aligned_views_ignore_pose_and_tessellation(build_mesh, name):
    mesh = build_mesh(*PARTS[name])
    expected = render_views(mesh, ALIGNED)
    tolerance = 0.5 if name == "bolt" else 0.05  # the head's symmetry moves the shank's facets
    subdivided = trimesh.remesh.subdivide(
        mesh.vertices, mesh.faces, np.arange(len(mesh.faces) // 3)
    )
    for seed, (vertices, faces) in enumerate([(mesh.vertices, mesh.faces), subdivided] * 3):
        transformed = (Rotation.random(rng=seed).apply(vertices) * 25.4 + 7).astype(np.float32)
        assert (
            compute_mean_error(render_views(Mesh(transformed, faces), ALIGNED), expected)
            < tolerance
        )
        assert np.linalg.det(
            compute_rotation(Mesh(transformed, faces), ALIGNED, "z", "")
        ) == pytest.approx(1)


@pytest.mark.parametrize("extents", [(3, 2, 1), (2, 2, 1), (3, 1, 1), (1, 1, 1)])
def test_aligned_box_has_longest_extent_on_x(build_mesh, extents):
    mesh = build_mesh(box(extents))
    rotated = Mesh(Rotation.random(rng=0).apply(mesh.vertices), mesh.faces)
    aligned = rotated.vertices @ compute_rotation(rotated, ALIGNED, "y", "").T
    assert np.ptp(aligned, axis=0) == pytest.approx(extents, rel=1e-5)


@pytest.mark.parametrize(("up", "axis", "degrees"), [("y", "x", -90), ("x", (1, 1, 1), 120)])
def test_up_axis_is_rotated_to_z(bracket, up, axis, degrees):
    vector = np.array((1, 0, 0) if axis == "x" else axis)
    rotation = Rotation.from_rotvec(np.radians(degrees) * vector / np.linalg.norm(vector))
    assert rotation.apply([0, 0, 1]) == pytest.approx(np.eye(3)["xyz".index(up)])
    rotated = Mesh(rotation.apply(bracket.vertices), bracket.faces, up="z")
    assert (
        compute_mean_error(render_views(rotated, UNALIGNED, up), render_views(bracket, UNALIGNED))
        < 0.01
    )


def test_invalid_up_axis_is_rejected(bracket):
    with pytest.raises(MvpipeError, match="up axis"):
        render_views(bracket, UNALIGNED, up="w")


def test_rotation_depends_on_seed_and_content_hash(bracket):
    def render_bytes(seed, content_hash):
        return render_views(
            bracket, replace(UNALIGNED, rotate="so3", seed=seed), content_hash=content_hash
        ).tobytes()

    assert render_bytes(0, "ab" * 16) == render_bytes(0, "ab" * 16)
    assert (
        len({render_bytes(0, "ab" * 16), render_bytes(1, "ab" * 16), render_bytes(0, "ac" * 16)})
        == 3
    )


def test_random_rotations_are_uniform():
    unconstrained = np.array(
        [sample_rotation("so3", 0, f"{content_hash:x}") for content_hash in range(500)]
    )
    assert np.allclose(unconstrained @ unconstrained.transpose(0, 2, 1), np.eye(3))
    assert (
        kstest(Rotation.from_matrix(unconstrained).magnitude(), lambda a: (a - np.sin(a)) / np.pi)[
            1
        ]
        > 0.01
    )
    assert kstest(unconstrained[:, 2, 0], "uniform", (-1, 2)).pvalue > 0.01

    about_z = np.array(
        [sample_rotation("up", 0, f"{content_hash:x}") for content_hash in range(500)]
    )
    assert np.allclose(about_z[:, 2], [0, 0, 1])
    angles = np.arctan2(about_z[:, 1, 0], about_z[:, 0, 0])
    assert kstest(angles, "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01
