import csv
import errno
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import trimesh

from mvpipe.data import MeshError, MvpipeError, loading
from mvpipe.data.loading import MESH_SUFFIXES, convert_trimesh, load_mesh
from mvpipe.data.source import Source


def compute_area(mesh):
    return trimesh.triangles.area(mesh.vertices[mesh.faces]).sum()


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("directory", ["cases", "formats", "exporters"])
def test_sample_files_have_expected_area(samples, directory, colour):
    rows = list(csv.DictReader((samples / directory / "expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        path = samples / directory / row["file"]
        if path.suffix in loading.STEP_SUFFIXES and not find_spec("cascadio"):
            continue
        if row["area"] == "repaired":
            assert "1 of 6 STEP faces" in load_mesh(path, colour=colour).repairs[0]
        elif "refused" in row["area"]:
            with pytest.raises(MeshError, match=r"truncated|no surface|draco"):
                load_mesh(path, colour=colour)
        else:
            expected = pytest.approx(float(row["area"]), rel=1e-3, abs=0)
            assert compute_area(load_mesh(path, colour=colour)) == expected, path.name


def test_modelnet_files_match_numpy(samples):
    paths = list((samples / "modelnet40").glob("*.off"))
    assert paths
    for path in paths:
        counts, *lines = path.read_text().splitlines()
        vertex_count = int(counts[3:].split()[0])
        expected = np.loadtxt(lines[:vertex_count])[np.loadtxt(lines[vertex_count:], int)[:, 1:]]
        mesh = load_mesh(path)
        np.testing.assert_array_equal(mesh.vertices[mesh.faces], expected)


@pytest.mark.parametrize("suffix", ["OFF", "obj", "Stl", "ply", "glb", "3MF", "dae"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning:collada")  # trimesh's DAE exporter
def test_trimesh_export_round_trips(tmp_path, suffix):
    sphere = trimesh.creation.icosphere(1).apply_scale([1, 2, 3])
    sphere.export(path := tmp_path / f"bällchen 球.{suffix}", suffix.lower())
    mesh = load_mesh(path)
    np.testing.assert_allclose(mesh.vertices[mesh.faces], sphere.triangles, atol=1e-6)
    assert (mesh.vertices.dtype, mesh.faces.dtype) == (np.float64, np.int32)
    assert mesh.vertices.shape == sphere.vertices.shape
    assert mesh.vertices.flags.carray and mesh.faces.flags.carray
    assert (mesh.up is not None) == (path.suffix.lower() in loading.SUFFIXES_WITH_UP)
    assert (mesh.repairs, mesh.paint) == ((), None)


@pytest.mark.parametrize("suffix", sorted(MESH_SUFFIXES))
@pytest.mark.parametrize(
    "content", [b"", b"\n", b"<html>Not found</html>", bytes(300), bytes(range(256))]
)
def test_invalid_content_error_names_the_file(tmp_path, suffix, content):
    if suffix in loading.STEP_SUFFIXES:
        pytest.importorskip("cascadio")
    (tmp_path / "parts").mkdir()
    (tmp_path / f"parts/a{suffix}").write_bytes(content)
    with pytest.raises(MeshError, match=f"^parts/a{suffix} "):
        load_mesh(Source(str(tmp_path), f"parts/a{suffix}"))


def test_invalid_path_error_names_the_cause(tmp_path):
    (tmp_path / "directory.obj").mkdir()
    (tmp_path / "a.fbx").touch()
    (tmp_path / "a.stl").write_text("version https://git-lfs.github.com/spec/v1\n")
    causes = {"missing.off": "does not exist", "directory.obj": "regular file", "a.fbx": "format"}
    for name, cause in (causes | {"a.stl": "git lfs pull"}).items():
        with pytest.raises(MeshError, match=cause) as error_info:
            load_mesh(tmp_path / name)
        assert str(error_info.value).startswith(str(tmp_path / name))


@pytest.mark.parametrize("error", [OSError(errno.EIO, "I/O"), MemoryError()])
def test_io_and_memory_errors_propagate(tmp_path, monkeypatch, error):
    (tmp_path / "a.gltf").write_text('{"buffers": [{"uri": "a.bin"}]}')
    (tmp_path / "a.bin").touch()

    def read_bytes(source):
        if source.name == "a.bin":
            raise error
        return Path(source.root, source.name).read_bytes()

    monkeypatch.setattr(Source, "read_bytes", read_bytes)
    with pytest.raises(type(error)):
        load_mesh(tmp_path / "a.gltf")


def test_convert_trimesh_repairs_a_copy():
    vertices = [[9, 9, 9], [0, 0, 0], [1, 0, 0], [0, 1, 0], [np.nan, 0, 0]]
    original = trimesh.Trimesh(vertices, [[1, 2, 4], [1, 2, 3]], process=False)
    original.visual.face_colors = [[1, 2, 3], [4, 5, 6]]
    mesh = convert_trimesh(original, colour=True)
    assert (mesh.vertices.tolist(), mesh.faces.tolist()) == (vertices[1:4], [[0, 1, 2]])
    assert mesh.repairs == ("dropped 1 face with NaN vertices",)
    assert mesh.paint.colours.tolist() == [[[4, 5, 6]] * 3]
    assert len(original.vertices) == 5


def test_convert_trimesh_rejects_input_without_surface():
    line = trimesh.Trimesh([[0, 0, 0], [0.1, 0.2, 0.3], [0.3, 0.6, 0.9]], [[0, 1, 2]])
    for original in (line, trimesh.Trimesh(), trimesh.PointCloud(np.eye(3))):
        with pytest.raises(MeshError, match="no surface"):
            convert_trimesh(original)


def test_missing_cascadio_is_not_a_mesh_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cascadio", None)
    loading.require_readers([".off"])
    with pytest.raises(MvpipeError, match="pip install cascadio") as error_info:
        load_mesh("part.STP")
    assert not isinstance(error_info.value, MeshError)


def test_step_matches_stl_of_same_part(samples):
    pytest.importorskip("cascadio")
    step = load_mesh(samples / "step/featuretype.STEP")
    stl = trimesh.load_mesh(samples / "step/featuretype.STL")
    np.testing.assert_allclose([step.vertices.min(0), step.vertices.max(0)], stl.bounds, atol=1e-5)
    assert compute_area(step) == pytest.approx(stl.area, rel=1e-3)
    assert step.up is None


def test_corrupt_step_is_rejected_without_stdout_output(samples, tmp_path, capfd):
    pytest.importorskip("cascadio")
    data = (samples / "step/featuretype.STEP").read_bytes()
    for corrupt, cause in (
        (data[:100_000], "truncated"),
        (data.replace(b"#267 =", b"#99267 ="), "#267"),
        (data.replace(b"DATA;", b"DADA;"), "OpenCASCADE"),
        (data.replace(b"#267 = ADVANCED_FACE (", b"#267 = ADVANCED_FACE (("), "OpenCASCADE"),
    ):
        (tmp_path / "a.step").write_bytes(corrupt)
        with pytest.raises(MeshError, match=cause):
            load_mesh(tmp_path / "a.step")
    assert not capfd.readouterr().out


def test_find_referenced_files_imports_no_parser_library():
    script = (
        "import sys; from mvpipe.data.loading import find_referenced_files as find\n"
        "for suffix in 'obj ply gltf dae off'.split(): find('a.' + suffix, b'')\n"
        "print({'numba', 'trimesh', 'PIL', 'scipy', 'torch', 'lxml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
