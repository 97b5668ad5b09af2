import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from mvpipe.data import Mesh, load_mesh
from mvpipe.data.datasets import Shape, assign_splits, demo_meshes
from mvpipe.data.datasets.grouping import find_copies
from mvpipe.data.source import Source
from mvpipe.render.signature import compute_signature


def transform_mesh(mesh, rng):
    """Scale, rotate or reflect, and translate `mesh`, and shuffle its vertices and faces."""
    scale = 10 ** rng.uniform(-3, 3) * rng.choice([-1, 1])
    vertices = (Rotation.random(rng=rng).apply(mesh.vertices) + rng.uniform(-5, 5, 3)) * scale
    order = rng.permutation(len(vertices))
    return Mesh(vertices[order], rng.permutation(np.argsort(order)[mesh.faces]))


def count_distinct(meshes):
    return len(set(find_copies([""] * len(meshes), list(map(compute_signature, meshes)))))


def test_signature_matches_monte_carlo_moments():
    _, mesh = next(demo_meshes())
    surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    points = trimesh.sample.sample_surface(surface, 200_000, seed=0)[0]
    points -= points.mean(axis=0)
    variance = points.var(axis=0).sum()
    points /= variance**0.5
    weighted = points * (points**2).sum(axis=1, keepdims=True)
    second, fourth = (np.linalg.eigvalsh(p.T @ points / len(p)) for p in (points, weighted))
    ratios = [np.linalg.norm(weighted.mean(axis=0)) / 2, *second[:2] ** 0.5, *fourth**0.5]
    expected = [np.log(variance / surface.area) / 4, *np.arcsinh(ratios)]
    assert compute_signature(mesh) == pytest.approx(expected, abs=3e-3)


def test_signature_is_invariant_under_similarity_and_subdivision():
    rng = np.random.default_rng(0)
    for _, mesh in demo_meshes(per_class=1):
        subdivided = Mesh(*trimesh.remesh.subdivide(mesh.vertices, mesh.faces))
        actual = compute_signature(transform_mesh(subdivided, rng))
        assert actual == pytest.approx(compute_signature(mesh), abs=1e-7)


def test_exports_in_other_formats_are_copies(tmp_path):
    for _, mesh in demo_meshes(per_class=1):
        meshes = [mesh, Mesh((mesh.vertices * 25.4).round(3), mesh.faces)]
        for suffix in ("stl", "obj", "ply", "glb"):
            trimesh.Trimesh(mesh.vertices * 1000, mesh.faces).export(tmp_path / f"a.{suffix}")
            meshes.append(load_mesh(tmp_path / f"a.{suffix}"))
        assert count_distinct(meshes) == 1


def test_tessellations_are_copies_and_other_proportions_are_not():
    def make_washer(height, sections):
        washer = trimesh.creation.annulus(1, 2, height, sections=sections)
        return Mesh(washer.vertices, washer.faces)

    assert count_distinct([make_washer(1, sections) for sections in (48, 96, 200)]) == 1
    assert count_distinct([make_washer(1.05**step, 48) for step in range(20)]) == 20


@pytest.mark.parametrize(
    "vertices", [np.zeros((3, 3)), np.eye(3) * 1e200, np.eye(3) * np.nan, np.eye(3)[:2]]
)
def test_invalid_surface_has_empty_signature(vertices):
    assert compute_signature(Mesh(vertices, np.array([[0, 1, 2]]))) == []


def test_transformed_copies_join_their_original_and_leave_its_split_unchanged():
    def get_splits(items):
        names = [f"{index}.off" for index in range(len(items))]
        shapes = [
            Shape(name, Source("", name), item[0]) for name, item in zip(names, items, strict=True)
        ]
        result = assign_splits(shapes, names, [compute_signature(mesh) for _, mesh in items])
        return list(zip(result.splits, result.validation, strict=True))

    rng = np.random.default_rng(0)
    originals = list(demo_meshes(per_class=15))
    copies = [(label, transform_mesh(mesh, rng)) for label, mesh in originals * 3]
    copies = [(label, Mesh(mesh.vertices.astype(np.float32), mesh.faces)) for label, mesh in copies]
    expected = get_splits(originals)
    assert len(set(expected)) == 3
    assert get_splits(originals + copies) == expected * 4
