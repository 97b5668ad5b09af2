"""OFF, OBJ, STL and PLY: round trips, exporter variants, errors and fuzzing."""

import re
import struct

import numpy as np
import pytest
import trimesh

from mvpipe.data import MeshError
from mvpipe.data.formats import validation
from mvpipe.data.formats.tokeniser import read_rows
from mvpipe.data.loading import find_referenced_files, load_mesh

POINTS = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
V = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
XYZ = "property float x\nproperty float y\nproperty float z\n"
PLY = f"ply\nformat ascii 1.0\nelement vertex 4\n{XYZ}"
FACES = "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
FACET = (
    "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 2 0 0\nvertex 0 1 0\nendloop\nendfacet\n"
)


def build_binary_stl(count, *attributes, header=b"solid"):
    records = (struct.pack("<12fH", 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, a) for a in attributes)
    return header.ljust(80) + struct.pack("<I", count) + b"".join(records)


@pytest.fixture
def load_content(tmp_path):
    def load_content(suffix, content, colour=False):
        path = tmp_path / f"a.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_mesh(path, colour=colour)

    return load_content


def compute_area(mesh):
    return trimesh.triangles.area(mesh.vertices[mesh.faces]).sum()


def generate_star_polygons(rng):
    """Return random star-shaped 3D polygons, with their total vector area and total area."""
    vertices, polygons, vector, total = [], [], np.zeros(3), 0
    for size in rng.choice([3, 4, 4, 5, 9, 30], rng.integers(1, 6)):
        angles = (np.arange(size) + rng.uniform(0, 0.4, size)) * 2 * np.pi / size
        x, y = rng.uniform(0.1, 1, size) * [np.cos(angles), np.sin(angles)]
        axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        polygons.append(list(range(len(vertices), len(vertices) + size)))
        vertices += (np.outer(x, axes[0]) + np.outer(y, axes[1]) + rng.normal(size=3)).tolist()
        shoelace = (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
        vector, total = vector + shoelace * np.cross(axes[0], axes[1]), total + shoelace
    return vertices, polygons, vector, total


def format_rows(rows, prefix=""):
    return "".join(prefix + " ".join(map(str, row)) + "\n" for row in rows)


def write_off(vertices, polygons):
    faces = format_rows([len(p), *p] for p in polygons)
    return f"OFF\n{len(vertices)} {len(polygons)} 0\n{format_rows(vertices)}{faces}".encode()


def write_obj(vertices, polygons):
    return "".join(
        format_rows([vertices[i] for i in p], "v ")
        + f"vt 0 1\nusemtl m{len(p)}\n"
        + format_rows([[f"{i + 1}/1" if i % 2 else f"{i - p[-1] - 1}//7" for i in p]], "f ")
        for p in polygons
    ).encode()


def write_stl(vertices, polygons):
    loops = (format_rows([vertices[i] for i in p], "vertex ") for p in polygons)
    facets = "".join(f"facet normal 0 0 0\nouter loop\n{loop}endloop\nendfacet\n" for loop in loops)
    return f"solid a\n{facets}endsolid".encode()


def write_ply(vertices, polygons, encoding="ascii"):
    header = (
        f"ply\nformat {encoding} 1.0\nelement vertex {len(vertices)}\n"
        f"{XYZ.replace('float', 'double')}element face {len(polygons)}\nproperty uchar flags\n"
        "property list ushort int vertex_index\nproperty float quality\nend_header\n"
    ).encode()
    faces = [[7, len(p), *p, 0.5] for p in polygons]
    if encoding == "ascii":
        return header + (format_rows(vertices) + format_rows(faces)).encode()
    order = ">" if "big" in encoding else "<"
    records = (struct.pack(f"{order}BH{face[1]}if", *face) for face in faces)
    return header + np.array(vertices, f"{order}f8").tobytes() + b"".join(records)


TEXT = {"off": write_off, "obj": write_obj, "stl": write_stl, "ply": write_ply}
WRITERS = TEXT | {
    "little.ply": lambda *mesh: write_ply(*mesh, "binary_little_endian"),
    "big.ply": lambda *mesh: write_ply(*mesh, "binary_big_endian"),
}


def test_number_parser_matches_python():
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000)
    forms = ("{!r}", "{:.6f}", "{:+.9E}", "{:.25e}", "{:.15g}", "{:.40f}", "{:.0f}.")
    tokens = [form.format(value) for value in values.tolist() for form in forms]
    tokens += [".5", "-.5e1", "007", "0e999", "1e999", "1e-999", "9007199254740993", "1e250"]
    np.testing.assert_array_equal(
        read_rows(" ".join(tokens).encode(), 0)[0], np.array(tokens, float)
    )
    extremes = read_rows(b"1.5e-300 1.5e300 1D2", 0)[0]
    np.testing.assert_allclose(extremes, [1.5e-300, 1.5e300, 100], rtol=5e-16)


@pytest.mark.parametrize("token", ["nan", "-nan(ind)", "NaN", "-Infinity", "1.#QNAN", "-1.#IND00"])
def test_nan_variants_are_repaired(load_content, token):
    mesh = load_content("obj", f"{V}v 1 1 {token}\nf 1 2 3 4\nf 1 2 5\n")
    assert (compute_area(mesh), mesh.repairs) == (1, ("dropped 1 face with NaN vertices",))


@pytest.mark.parametrize(
    "token", ["-", ".", "1e", "1e+", "1.2.3", "1-2", "--1", "0x10", "1\0", "e5"]
)
def test_invalid_number_error_names_the_line(load_content, token):
    with pytest.raises(MeshError, match="on line 3"):
        load_content("off", f"OFF\n4 1 0\n{token} 0 0\n")


@pytest.mark.parametrize("suffix", WRITERS)
def test_triangulation_preserves_vertices_area_and_winding(load_content, suffix):
    for seed in range(40):
        vertices, polygons, vector, total = generate_star_polygons(np.random.default_rng(seed))
        mesh = load_content(suffix, WRITERS[suffix](vertices, polygons), colour=bool(seed % 2))
        assert mesh.vertices.tolist() == vertices
        assert compute_area(mesh) == pytest.approx(total)
        crosses = trimesh.triangles.cross(mesh.vertices[mesh.faces])
        np.testing.assert_allclose(crosses.sum(axis=0) / 2, vector, atol=1e-9)


@pytest.mark.parametrize("inner_radius", [1, 0.5])
def test_corner_limit_applies_only_to_concave_polygons(load_content, inner_radius):
    angles = np.linspace(0, 2 * np.pi, 50_002, endpoint=False)
    radii = np.resize([1, inner_radius], len(angles))
    vertices = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), 0 * angles])
    content = write_off(vertices.tolist(), [range(len(angles))])
    if inner_radius == 1:
        assert compute_area(load_content("off", content)) == pytest.approx(np.pi)
    else:
        with pytest.raises(MeshError, match="50,002 corners, over the limit of 50,000"):
            load_content("off", content)


def test_non_planar_polygon_keeps_corners_collinear_in_projection(load_content):
    mesh = load_content("obj", "v 0 0 2\nv 2 0 2\nv 2 0 0\nv 0 0 0\nv 1 1 0\nf 1 2 3 4 5\n")
    assert len(trimesh.Trimesh(mesh.vertices, mesh.faces).outline().entities[0].nodes) == 5


@pytest.mark.parametrize("suffix", TEXT)
def test_encoding_and_whitespace_do_not_change_the_mesh(load_content, suffix):
    data = TEXT[suffix](*generate_star_polygons(np.random.default_rng(1))[:2])
    expected = load_content(suffix, data)
    for saved in (
        data.replace(b"\n", b"\r\n"),
        data.replace(b"\n", b"\r"),
        data.replace(b"\n", b" \n\n  "),
        data.replace(b" ", b"\t "),
        data.upper(),
        data.rstrip(),
        data + b"\x1a",
        data + b"\0",
        data.decode().encode("utf-8-sig"),
        data.decode().encode("utf-16"),
    ):
        mesh = load_content(suffix, saved)
        np.testing.assert_array_equal(mesh.vertices, expected.vertices)
        np.testing.assert_array_equal(mesh.faces, expected.faces)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("off", f"OFF4 1 0\n{POINTS}4 0 1 2 3"),
        ("off", f"# by me\n4 1\n{POINTS}4 0 1 2 3 # top\n"),
        ("off", f"OFF 4 1 2\n{POINTS}4 0 1 2 3\n0 1\n1 2\n"),
        ("off", f"OFF\n5 2 0\n{POINTS}9 9 9\n3 0 1 2 255 0 0\n3 0 2 3\n"),
        ("obj", f"{V}# C:\\models\\\nf 1 2 \\\r\n 3 4 # top\nl 1 \\\n2\n"),
        ("obj", f"f 1 2 3 4\n{V}vn 0 0 1\nvp 1\ng a b\n"),
        ("obj", f"{V}f 1/9/9 2/9/9 3/9/9 4/9/9\nf 1 2\n"),
        ("obj", f"{V}v .5 0 0\nv .5 .5 0\nf 1 5 2 3 6 4\nf 3 4 6\n"),
        ("stl", f"solid vertex 1 2\n{FACET}endsolid vertex"),
        ("stl", build_binary_stl(2, 0, 0) + bytes(100)),
        ("stl", build_binary_stl(2, 0, 0) + b"x" * 100),
        ("stl", build_binary_stl(0, 0, 0)),
        ("stl", build_binary_stl(1, 3, 4) + b"\n"),
        ("stl", f"SOLID a\n{FACET.replace('end', 'end ')}END SOLID a"),
        ("stl", "solid a".ljust(90, "\0") + f"\n{FACET}endsolid"),
        ("obj", f"{V}f 1 2 3\nfo 1 3 4\nv 9 9 9"),
        ("obj", f"{V}v 900 0 0\nf 1 2 3 4\nf 5 5 5\nf 1 2 5\n"),
        ("ply", f"{PLY}{FACES}{POINTS}4 0 1 2 3 255 0 0"),
        ("ply", f"{PLY}{FACES.replace('1', '2')}{POINTS}3 0 1 2 3 0 2 3\n3 0 2 3"),
        ("ply", PLY + FACES + POINTS.replace("\n", " ") + "4 0 1\n2 3"),
        (
            "ply",
            f"{PLY}property float my field\n{FACES}" + POINTS.replace("\n", " 7\n") + "4 0 1 2 3",
        ),
        ("ply", f"{PLY}{FACES.replace('face', 'tristrips')}{POINTS}6 0 1 3 2 -1 0"),
        ("ply", f"{PLY}element edge 1\nproperty int a\n{FACES}{POINTS}7\n4 0 1 2 3"),
        ("ply", f"{PLY}comment end_header\n{FACES}{POINTS}4 0 1 2 3"),
    ],
)
def test_exporter_variants(load_content, suffix, content):
    mesh = load_content(suffix, content)
    assert compute_area(mesh) == 1
    assert mesh.vertices.max() <= 2


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("off", f"OFF\n4 12 0\n{POINTS}3 0 1 2\n3 0 2 3\n", "declares 12 faces, but 2 were read"),
        ("off", f"OFF\n4 1 0\n{POINTS}3 0 1 2\n3 0 2 3\n", "more than the declared"),
        ("off", f"OFF\n4 1 0\n{POINTS}3 0 1 4\n", "out of range for 4 vertices"),
        ("off", f"OFF\n4 1 0\n{POINTS}3 0 1 -1\n", "out of range"),
        ("off", f"OFF\n4 1 0\n{POINTS}3 0 1 2.5\n", "out of range"),
        ("off", f"OFF\n4 1 0\n{POINTS}3 0 1 4294967298\n", "out of range"),
        ("off", f"OFF\n4 1 0\n{POINTS}3 0 1 1\n", "no surface"),
        ("off", f"OFF\n4 0 0\n{POINTS}", "no surface"),
        ("off", "OFF\n4 2000000000 0\n", "over the limit"),
        ("off", "OFF BINARY\n\0\0\0\4", "binary"),
        ("obj", f"{V}l 1 2 3\n", "no surface"),
        ("obj", f"{V}f 0 1 2\n", "'0' on line 5"),
        ("obj", f"{V}f 1 2 -5\n", "'-5' on line 5"),
        ("obj", f"{V}f 1 2 4294967299\n", "out of range"),
        ("obj", f"{V}f 1 2 3\nf 1 3", "last face is incomplete"),
        ("obj", f"{V}f 1/1 2/1 3/1\nf 1/1 3/1 4", "last face is incomplete"),
        ("obj", f"{V}f 1 2 3\no next\n{V}v 1 2 3.", "followed by no faces"),
        pytest.param("obj", f"{V}f 1 2 3\nvn 0" + "\0" * 4096, "zero bytes", id="zero-filled obj"),
        ("obj", f"v 1 1\n{V}f 1 2 3\n", "line 1"),
        ("obj", f"v1 1 1\n{V}f 1 2 3\n", "line 1"),
        ("obj", f"v 0,5 1 1\n{V}f 1 2 3\n", "decimal points"),
        ("obj", f"{V}f 1 2 3\nsurf 0 1 0 1 1 2 3 4\n", "free-form"),
        ("stl", build_binary_stl(3, 0, 0), "declares 3 faces, but 2 were read"),
        ("stl", build_binary_stl(1, 0) * 2, "concatenation"),
        pytest.param(
            "stl", build_binary_stl(41, 0) + bytes(2000), "zero bytes", id="zero-filled stl"
        ),
        pytest.param("stl", "solid\n" + FACET * 20 + "\0" * 4096 + "\nendsolid", "zero", id="gap"),
        (
            "ply",
            f"{PLY}{FACES.replace('1', '2')}{POINTS}3 0 1\n3 0 2 3 1",
            "too few values in face 1",
        ),
        ("stl", build_binary_stl(4_000_000_000, 0), "but 1 were read"),
        ("stl", f"solid\n{FACET}", "endsolid"),
        ("stl", f"solid\n{FACET.replace('vertex 2', 'vortex 2')}endsolid", "fewer than three"),
        ("ply", f"{PLY}{FACES}{POINTS}3 0 1 2\n3 0 2 3\n", "more data"),
        ("ply", f"{PLY}{FACES.replace('1', '40000000')}{POINTS}3 0 1 2\n", "but 1 were read"),
        ("ply", f"{PLY}{FACES.replace('1', '4000000000')}{POINTS}", "over the limit"),
    ],
)
def test_error_names_the_cause(load_content, suffix, content, cause):
    with pytest.raises(MeshError, match=re.escape(cause)):
        load_content(suffix, content)


@pytest.mark.parametrize("suffix", ["stl", "ply"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data + data,
        lambda data: data[:-2000] + bytes(2000),
    ],
    ids=["copied as text", "concatenated", "zero-filled"],
)
def test_corrupt_binary_file_is_rejected(load_content, suffix, corrupt):
    with pytest.raises(MeshError):
        load_content(suffix, corrupt(trimesh.creation.icosphere(3).export(file_type=suffix)))


def test_misaligned_binary_records_are_rejected(load_content):
    data = trimesh.creation.icosphere(2).export(file_type="ply")
    for old, new in ((b"end_header\n", b"end_header\n\n"), (b"face 320", b"face 300")):
        with pytest.raises(MeshError, match=r"its header|truncated"):
            load_content("ply", data.replace(old, new) + b"\n")


def test_zero_area_face_is_dropped_only_outside_the_surface(load_content):
    mesh = load_content("obj", f"{V}v 1.05 0 0\nv 0 0 50\nf 1 2 3\nf 1 2 5\nf 1 1 6\n")
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 1, 3]]
    assert mesh.repairs == ("dropped 1 face with zero area, outside the surface",)


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_face_limit_counts_triangles(load_content, suffix, monkeypatch):
    monkeypatch.setattr(validation, "MAX_FACES", 1)
    with pytest.raises(MeshError, match="over the limit"):
        load_content(
            suffix, WRITERS[suffix](np.loadtxt(POINTS.splitlines()).tolist(), [[0, 1, 2, 3]])
        )


@pytest.mark.parametrize("suffix", sorted(WRITERS.keys() - {"obj"}))  # OBJ has no count or end
def test_truncation_at_any_offset_is_rejected(load_content, suffix):
    data = WRITERS[suffix](np.loadtxt(POINTS.splitlines()).tolist(), [[0, 1, 2], [0, 2, 3]])
    last_token_size = {"off": 1, "stl": 1, "ply": 4}.get(suffix, 0)
    for size in range(len(data) - last_token_size):
        with pytest.raises(MeshError):
            load_content(suffix, data[:size])


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("off", f"OFF\n4 1 0\n{POINTS}4 0 1 2 3 1.0 0.0 0.0 0.5"),
        ("off", "CNOFF\n4 1 0\n" + POINTS.replace("\n", " 0 0 1 255 0 0 255\n") + "4 0 1 2 3"),
        ("stl", build_binary_stl(1, 0b1_11111_00000_00000)),
        ("stl", build_binary_stl(1, 0b0_00000_00000_11111, header=b"COLOR=\0\0\xff\xff")),
        ("stl", build_binary_stl(1, 0x8000, header=b"COLOR=\xff\0\0\xff")),
    ],
)
def test_colour_encodings_decode_to_red(load_content, suffix, content):
    assert (load_content(suffix, content, colour=True).paint.colours == [255, 0, 0]).all()
    assert load_content(suffix, content).paint is None


@pytest.mark.parametrize("suffix", [*WRITERS, "binary.stl", "colour.ply"])
def test_fuzzed_file_is_valid_or_raises_mesh_error(load_content, mangle, suffix, tmp_path):
    rng = np.random.default_rng(0)
    box = trimesh.creation.box()
    box.visual.vertex_colors = rng.integers(0, 255, (8, 4))
    fixed = {"binary.stl": box.export(file_type="stl"), "colour.ply": box.export(file_type="ply")}
    loaded_count = 0
    for _ in range(400):
        data = mangle(fixed.get(suffix) or WRITERS[suffix](*generate_star_polygons(rng)[:2]), rng)
        assert len(find_referenced_files(tmp_path / f"a.{suffix}", data)) < 9
        try:
            mesh = load_content(suffix, data, colour=True)
        except MeshError as error:
            assert str(error).startswith(f"{tmp_path / 'a'}.{suffix} ")
            continue
        loaded_count += 1
        assert compute_area(mesh) != 0
        assert np.isfinite(mesh.vertices).all()
        assert np.unique(mesh.faces).tolist() == list(range(len(mesh.vertices)))
        assert mesh.paint is None or len(mesh.paint.colours) == len(mesh.faces)
    assert 4 < loaded_count < 360
