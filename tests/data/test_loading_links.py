"""Resolution and confinement of linked materials, textures and buffers, and the resulting paint."""

import base64
import io
import json
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image

from mvpipe.data import MeshError
from mvpipe.data.formats import context
from mvpipe.data.loading import convert_trimesh, find_referenced_files, load_mesh
from mvpipe.data.source import Source

PIXELS = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\nusemtl my wood\nf 1/1 2/2 3/3\n"
BUFFER = np.eye(3, dtype="<f4").tobytes()


def encode_png():
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "png")
    return file.getvalue()


def build_gltf(uri):
    return json.dumps(
        {
            "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
            "accessors": [{"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"}],
            "bufferViews": [{"buffer": 0, "byteLength": 36}],
            "buffers": [{"uri": uri}],
        }
    )


def write_files(root, files, zipped=False):
    """Write `files` under `root`, and return the Source of the first."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    if zipped:
        with zipfile.ZipFile(root / "set.zip", "w") as archive:
            for name in files:
                archive.write(root / name, name)
    return Source(str(root / "set.zip" if zipped else root), next(iter(files)), zipped)


def get_referenced_names(source):
    return [actual.name for actual in find_referenced_files(source, source.read_bytes())]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("link", "name"),
    [
        ("../images/a.png", "images/a.png"),
        ("..\\Images\\A.PNG", "images/a.png"),
        ("my%20wood.png", "models/my wood.png"),
        ("100%25.png", "models/100%25.png"),
        ("-bm 0.5 -clamp on my wood.png", "models/my wood.png"),
        ("C:\\Users\\me\\a.png", "models/a.png"),
        ("file:///home/me/a.png", "models/a.png"),
    ],
)
def test_texture_link_variants_resolve(tmp_path, link, name, zipped):
    files = {
        "models/a.obj": f"mtllib my lib.mtl\r\n{OBJ}",
        "models/my lib.mtl": f"newmtl my wood\n\tKd 1 0.2 0\n\tmap_Kd {link}\n",
        name: encode_png(),
    }
    source = write_files(tmp_path, files, zipped)
    mesh = load_mesh(source, colour=True)
    assert mesh.repairs == ()
    assert mesh.paint.colours.tolist() == [[[255, 51, 0]] * 3]
    assert mesh.paint.uv.tolist() == [[[0, 0], [1, 0], [0, 1]]]
    np.testing.assert_array_equal(mesh.paint.images[mesh.paint.texture[0]], PIXELS)
    assert set(list(files)[1:]) <= {actual.lower() for actual in get_referenced_names(source)}


def test_missing_and_corrupt_links_are_reported_and_referenced(tmp_path):
    files = {
        "a.obj": f"mtllib a.mtl missing.mtl\n{OBJ}usemtl b\nf 1/1 2/2 3/3\n",
        "a.mtl": "newmtl my wood\nKd 0 1 0\nmap_Kd missing.png\nnewmtl b\nmap_Kd truncated.png",
        "truncated.png": encode_png()[:45],
    }
    source = write_files(tmp_path, files)
    mesh = load_mesh(source, colour=True)
    for name, repair in zip(
        ["missing.mtl", "missing.png", "truncated.png"], mesh.repairs, strict=True
    ):
        assert name in repair
        assert name in get_referenced_names(source)
    assert mesh.paint.texture.tolist() == [-1, -1]
    assert mesh.paint.colours[0].tolist() == [[0, 255, 0]] * 3
    assert load_mesh(source).repairs == ()


@pytest.mark.parametrize(
    "uri",
    ["../out.bin", "..\\out.bin", "%2e%2e/out.bin", "{}", "file://{}", "http://x.invalid/out.bin"],
)
def test_buffers_stay_inside_the_dataset(tmp_path, uri):
    (outside := tmp_path / "out.bin").write_bytes(BUFFER)
    source = write_files(tmp_path / "set", {"a.gltf": build_gltf(uri.format(outside))})
    for original in (source, tmp_path / "set/a.gltf"):
        with pytest.raises(MeshError, match="missing or outside"):
            load_mesh(original)
    assert all(not name.startswith(("../", "/")) for name in get_referenced_names(source))


def test_symlink_leaves_root_only_with_symlinked_mesh(tmp_path):
    write_files(tmp_path, {"store/a/a.gltf": build_gltf("a.bin"), "store/a/a.bin": BUFFER})
    source = write_files(tmp_path / "set", {"a.gltf": build_gltf("a.bin")})
    try:
        (tmp_path / "set/a.bin").symlink_to(tmp_path / "store/a/a.bin")
        (tmp_path / "set/linked").symlink_to(tmp_path / "store/a", target_is_directory=True)
    except OSError:
        pytest.skip("no symbolic links")
    with pytest.raises(MeshError, match="missing or outside"):
        load_mesh(source)
    assert get_referenced_names(source) == []
    assert len(load_mesh(source._replace(name="linked/a.gltf")).faces) == 1


@pytest.mark.parametrize(("link", "is_resolved"), [("../a.png", True), ("../../a.png", False)])
def test_single_file_resolves_images_in_parent_directory(tmp_path, link, is_resolved):
    files = {"x/y/a.obj": f"mtllib a.mtl\n{OBJ}", "x/y/a.mtl": f"newmtl my wood\nmap_Kd {link}"}
    write_files(tmp_path, files | {"x/a.png": encode_png(), "a.png": encode_png()})
    assert bool(load_mesh(tmp_path / "x/y/a.obj", colour=True).paint) == is_resolved
    assert load_mesh(Source(str(tmp_path / "x/y"), "a.obj"), colour=True).paint is None


def test_buffers_are_references_unless_embedded(tmp_path):
    assert get_referenced_names(write_files(tmp_path, {"a/a.gltf": build_gltf("../b.bin")})) == [
        "b.bin",
        "a/b.bin",
    ]
    uri = f"data:;base64,{base64.b64encode(BUFFER).decode()}"
    assert get_referenced_names(write_files(tmp_path, {"a.gltf": build_gltf(uri)})) == []


def test_file_added_in_another_case_changes_stat_signature(tmp_path):
    source = write_files(tmp_path, {"a.gltf": build_gltf("Scene.BIN")})
    (buffer,) = find_referenced_files(source, source.read_bytes())
    with pytest.raises(FileNotFoundError):
        buffer.get_stat_signature()
    write_files(tmp_path, {"scene.bin": BUFFER})
    assert buffer.get_stat_signature()[0] == len(BUFFER)


def test_fuzzed_materials_preserve_geometry(tmp_path, mangle):
    rng = np.random.default_rng(0)
    materials = "newmtl my wood\nKd 1 .5 0\nmap_Kd -s 2 2 -o .5 0 -clamp on a.png\n"
    source = write_files(tmp_path, {"a.obj": f"mtllib a.mtl\n{OBJ}", "a.png": encode_png()})
    textured_count = 0
    for _ in range(300):
        write_files(tmp_path, {"a.mtl": mangle(materials, rng)})
        mesh = load_mesh(source, colour=True)
        assert mesh.vertices[mesh.faces].tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]
        if mesh.paint and mesh.paint.texture[0] >= 0:
            textured_count += 1
            assert np.isfinite(mesh.paint.uv).all()
            np.testing.assert_array_equal(mesh.paint.images[mesh.paint.texture[0]], PIXELS)
    assert 5 < textured_count < 270


def test_textures_over_the_total_pixel_limit_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(context, "MAX_TOTAL_TEXTURE_PIXELS", 7)
    files = {
        "a.obj": f"mtllib a.mtl\n{OBJ}usemtl b\nf 1/1 2/2 3/3\n",
        "a.mtl": "newmtl my wood\nmap_Kd a.png\nnewmtl b\nmap_Kd b.png",
    }
    source = write_files(tmp_path, files | dict.fromkeys(["a.png", "b.png"], encode_png()))
    mesh = load_mesh(source, colour=True)
    assert mesh.paint.texture.tolist() == [0, -1]
    assert "'b.png'" in mesh.repairs[0]


def test_ply_texture_is_loaded(tmp_path):
    text = (
        "ply\nformat ascii 1.0\ncomment TextureFile My Wood.png\nelement vertex 3\n"
        "property float x\nproperty float y\nproperty float z\nelement face 1\n"
        "property list uchar int vertex_indices\nproperty list uchar float texcoord\nend_header\n"
        "0 0 0\n1 0 0\n0 1 0\n3 0 1 2 6 0 0 .5 0 0 .25\n"
    )
    source = write_files(tmp_path, {"a.ply": text, "My Wood.png": encode_png()})
    paint = load_mesh(source, colour=True).paint
    assert (paint.uv.tolist(), paint.texture.tolist()) == ([[[0, 0], [0.5, 0], [0, 0.25]]], [0])
    assert get_referenced_names(source) == ["My Wood.png"]


def test_glb_texture_orientation(tmp_path):
    uv = [[0, 0.25], [1, 0], [0, 1]]
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(PIXELS))
    visual = trimesh.visual.TextureVisuals(uv, material)
    original = trimesh.Trimesh(np.eye(3), [[0, 1, 2]], visual=visual)
    original.export(tmp_path / "a.glb")
    for mesh in (
        load_mesh(tmp_path / "a.glb", colour=True),
        convert_trimesh(original, colour=True),
    ):
        assert (mesh.paint.uv.tolist(), mesh.paint.texture.tolist()) == ([uv], [0])
        assert (mesh.paint.colours == 255).all()
        np.testing.assert_array_equal(mesh.paint.images[0], PIXELS)


@pytest.mark.parametrize("suffix", ["obj", "ply", "glb", "dae"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning:collada")  # trimesh's DAE exporter
def test_trimesh_vertex_colours_round_trip(tmp_path, suffix):
    box = trimesh.creation.box()
    box.visual.vertex_colors = np.where(box.vertices > 0, 255, 0).astype(np.uint8)
    box.export(tmp_path / f"a.{suffix}")
    mesh = load_mesh(tmp_path / f"a.{suffix}", colour=True)
    np.testing.assert_array_equal(mesh.paint.colours, 255 * (mesh.vertices[mesh.faces] > 0))


def test_shapenet_materials_match_trimesh(samples):
    path = samples / "shapenet/model_normalized.obj"
    mesh = load_mesh(path, colour=True)
    parts = trimesh.load_scene(path, process=False).geometry.values()
    expected = [part.visual.material.diffuse[:3] for part in parts for _ in part.faces]
    assert sorted(mesh.paint.colours[:, 0].tolist()) == sorted(np.array(expected).tolist())
