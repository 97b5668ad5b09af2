from collections import Counter

import numpy as np
import trimesh

from mvpipe.data.datasets import demo_meshes, open_dataset, write_off
from mvpipe.data.files import get_stat_signature


def serialise_meshes(**options):
    return [(label, mesh.vertices.tobytes()) for label, mesh in demo_meshes(**options)]


def test_seed_determines_distinct_meshes():
    first = serialise_meshes(per_class=20)
    assert serialise_meshes(per_class=3) == first[:24]
    assert len({label for label, _ in first[:8]}) == 8
    assert len(set(first + serialise_meshes(seed=1, per_class=20))) == 320


def test_meshes_are_watertight_and_start_at_zero_height():
    for label, mesh in demo_meshes(per_class=15):
        solid = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
        assert (mesh.vertices.dtype, mesh.faces.dtype) == (np.float64, np.int32)
        assert solid.is_watertight, label
        assert solid.area_faces.min() > 0, label
        assert -0.05 < solid.bounds[0, 2] <= 0, label


def test_write_off_round_trips_exactly(tmp_path):
    for _, mesh in demo_meshes(per_class=1):
        write_off(mesh, tmp_path / "a.off")
        loaded = trimesh.load_mesh(tmp_path / "a.off", process=False)
        assert np.array_equal(loaded.vertices, mesh.vertices)
        assert np.array_equal(loaded.faces, mesh.faces)


def test_demo_is_written_once(tmp_path, monkeypatch):
    monkeypatch.setenv("MVPIPE_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    dataset = open_dataset("demo")
    counts = Counter((shape.label, shape.split) for shape in dataset.shapes)
    assert Counter((split, n) for (_, split), n in counts.items()) == {
        ("train", 15): 8,
        ("test", 5): 8,
    }
    stat_signature = get_stat_signature(f"{dataset.root}/{dataset.shapes[0].id}")
    assert open_dataset("Demo") == dataset
    assert get_stat_signature(f"{dataset.root}/{dataset.shapes[0].id}") == stat_signature
