"""glTF, 3MF and COLLADA: transforms, instances, and rejection of partially readable files."""

import base64
import json
import re
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image

from mvpipe.data import MeshError, source
from mvpipe.data.loading import find_referenced_files, load_mesh

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], "<f4")
ACCESSOR_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
MESH = (
    '<mesh><vertices><vertex x="0" y="0" z="0"/><vertex x="2" y="0" z="0"/>'
    '<vertex x="0" y="1" z="0"/></vertices><triangles><triangle v1="0" v2="1" v3="2"/>'
    "</triangles></mesh>"
)
NAMESPACES = (
    "xmlns='http://schemas.microsoft.com/3dmanufacturing/core/2015/02' xmlns:p='p' "
    "xmlns:x='urn:vendor' xmlns:s='http://schemas.slic3r.org/3mf/2017/06'"
)
DAE = """<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><up_axis>Z_UP</up_axis></asset>
<library_images><image id="i"><init_from>my%20wood.png</init_from></image></library_images>
<library_effects><effect id="e"><profile_COMMON>
<newparam sid="s"><surface type="2D"><init_from>i</init_from></surface></newparam>
<newparam sid="t"><sampler2D><source>s</source></sampler2D></newparam>
<technique sid="c"><phong><diffuse><texture texture="t" texcoord="uv"/></diffuse></phong>
</technique></profile_COMMON></effect></library_effects>
<library_materials><material id="m"><instance_effect url="#e"/></material></library_materials>
<library_geometries><geometry id="g"><mesh>
<source id="p"><float_array id="a" count="15">
0 0 4684683.3 2 0 4684683.3 2 2 4684683.3 1 .5 4684683.3 0 2 4684683.3</float_array>
<technique_common><accessor source="#a" count="5" stride="3">
<param name="X"/><param name="Y"/><param name="Z"/></accessor></technique_common></source>
<source id="u"><float_array id="b" count="2">.25 .5</float_array><technique_common>
<accessor source="#b" count="1" stride="2"><param name="S"/><param name="T"/></accessor>
</technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
<polylist count="1" material="m"><input semantic="VERTEX" source="#v" offset="0"/>
<input semantic="TEXCOORD" source="#u" offset="1"/><vcount>5</vcount><p>0 0 1 0 2 0 3 0 4 0</p>
</polylist></mesh></geometry></library_geometries>
<library_nodes><node id="n"><instance_geometry url="#g"><bind_material><technique_common>
<instance_material symbol="m" target="#m"/></technique_common></bind_material>
</instance_geometry></node></library_nodes>
<library_visual_scenes><visual_scene id="w"><node><instance_node url="#n"/></node>
<node><scale>2 2 1</scale><instance_node url="#n"/></node></visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#w"/></scene></COLLADA>"""


def compute_area(mesh):
    return trimesh.triangles.area(mesh.vertices[mesh.faces]).sum()


@pytest.fixture
def load_gltf(tmp_path):
    """Return a loader of a unit square fan with overrides. Array i is accessor i."""

    def load_file(arrays=(SQUARE,), primitive=(), accessor=(), mesh=(), **changes):
        header = {"asset": {"version": "2.0"}, "buffers": [], "bufferViews": [], "accessors": []}
        for i, array in enumerate(arrays):
            header["buffers"].append({"uri": f"data:;base64,{base64.b64encode(array).decode()}"})
            header["bufferViews"].append({"buffer": i, "byteLength": array.nbytes})
            kind = {"f": 5126, "B": 5121}[array.dtype.char]
            shape = {"count": len(array), "type": ACCESSOR_TYPES[array[0].size]}
            header["accessors"].append({"bufferView": i, "componentType": kind} | shape)
        header["accessors"][0] |= dict(accessor)
        primitive = {"attributes": {"POSITION": 0}, "mode": 6} | dict(primitive)
        header["meshes"] = [{"primitives": [primitive]} | dict(mesh)]
        header |= {"nodes": [{"mesh": 0}], "scenes": [{"nodes": [0]}]} | changes
        (tmp_path / "a.gltf").write_text(json.dumps(header))
        return load_mesh(tmp_path / "a.gltf", colour=True)

    return load_file


@pytest.fixture
def load_3mf(tmp_path):
    def load_file(objects, items, other="", config="<config/>", config_name="Slic3r_PE_model"):
        with zipfile.ZipFile(tmp_path / "a.3mf", "w") as archive:
            model = f"<model {NAMESPACES}>" + "<resources>{}</resources><build>{}</build></model>"
            archive.writestr("3D/3dmodel.model", model.format(objects, items))
            archive.writestr("3D/Other.model", model.format(other, ""))
            archive.writestr(f"Metadata/{config_name}.config", config)
        return load_mesh(tmp_path / "a.3mf", colour=True)

    return load_file


def build_nested_objects(levels):
    """Return objects and a build item: object 0 is a triangle, object i + 1 is ten of object i."""
    groups = (
        f"<object id='{i + 1}'><components>{f'<component objectid={str(i)!r}/>' * 10}"
        "</components></object>"
        for i in range(levels)
    )
    return f"<object id='0'>{MESH}</object>{''.join(groups)}", f"<item objectid='{levels}'/>"


@pytest.mark.parametrize("suffix", ["glb", "3mf"])
def test_random_scenes_keep_their_transforms(tmp_path, suffix):
    for seed in range(5):
        rng, scene = np.random.default_rng(seed), trimesh.Scene()
        for i in range(4):
            matrix = np.vstack([rng.normal(size=(3, 4)), [0, 0, 0, 1]])
            scene.add_geometry(trimesh.creation.box(), f"n{i}", transform=matrix)
        scene.export(tmp_path / f"a.{suffix}")
        mesh, expected = load_mesh(tmp_path / f"a.{suffix}"), scene.to_mesh()
        actual = trimesh.Trimesh(mesh.vertices, mesh.faces)
        np.testing.assert_allclose(actual.bounds, expected.bounds, atol=1e-5)
        assert (actual.area, actual.volume) == pytest.approx((expected.area, expected.volume))


SPARSE = {
    "count": 2,
    "indices": {"bufferView": 1, "componentType": 5121},
    "values": {"bufferView": 2},
}
ROWS = np.array([1, 2], "B")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 1),
        ({"scenes": [], "nodes": []}, 1),
        ({"arrays": [SQUARE[[0, 1, 3, 2]]], "primitive": {"mode": 5}}, 1),
        ({"arrays": [SQUARE, np.array([3, 0, 1], "B")], "primitive": {"indices": 1}}, 0.5),
        ({"arrays": [SQUARE.astype("B") * 255], "accessor": {"normalized": True}}, 1),
        ({"arrays": [SQUARE, ROWS, SQUARE[1:3] + SQUARE[1]], "accessor": {"sparse": SPARSE}}, 2),
        ({"primitive": {"targets": [{"POSITION": 0}]}, "mesh": {"weights": [1]}}, 4),
        ({"nodes": [{"camera": 0, "children": [1], "scale": [2, 3, 1]}, {"mesh": 0}]}, 6),
        ({"nodes": [{"mesh": 0}, {"mesh": 0}]}, 1),
        ({"primitive": {"material": 3}}, 1),
        ({"bufferViews": [{"buffer": 0, "byteLength": 48, "byteStride": 0}]}, 1),
        ({"nodes": [{"mesh": 0, "matrix": [*np.diag([2.0, 2, 2, 1]).flat], "scale": [2] * 3}]}, 4),
        ({"nodes": [{"mesh": 0, "scale": [1e-9] * 3}]}, 1e-18),
    ],
)
def test_gltf_features(load_gltf, changes, expected):
    assert compute_area(load_gltf(**changes)) == pytest.approx(expected, abs=0, rel=1e-9)


def test_gltf_keeps_children_of_line_mesh(load_gltf):
    meshes = [{"primitives": [{"attributes": {"POSITION": 0}, "mode": mode}]} for mode in (6, 1)]
    nodes = [{"mesh": 1, "children": [1], "scale": [2, 2, 2]}, {"mesh": 0}]
    assert compute_area(load_gltf(meshes=meshes, nodes=nodes)) == 4


def test_gltf_gpu_instances(load_gltf):
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"SCALE": 1}}}
    scales = np.array([[1, 1, 1], [2, 2, 2]], "<f4")
    assert (
        compute_area(load_gltf([SQUARE, scales], nodes=[{"mesh": 0, "extensions": instancing}]))
        == 5
    )


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([{"mesh": 0}], [4]),
        ([{"mesh": 0, "weights": [0]}], [1]),
        ([{"mesh": 0, "weights": [2]}, {"mesh": 0}, {"mesh": 0, "weights": [0.5]}], [9, 4, 2.25]),
    ],
)
def test_gltf_node_weights_override_mesh_weights(load_gltf, nodes, expected):
    morph = {"primitive": {"targets": [{"POSITION": 0}]}, "mesh": {"weights": [1]}}
    mesh = load_gltf(nodes=nodes, scenes=[], **morph)
    assert (compute_area(mesh), mesh.repairs) == (sum(expected), ())


def test_gltf_hidden_node_hides_its_descendants(load_gltf):
    hidden, visible = ({"KHR_node_visibility": {"visible": value}} for value in (False, True))
    nodes = [
        {"mesh": 0, "children": [1], "extensions": hidden},
        {"mesh": 0, "extensions": visible},
        {"mesh": 0, "extensions": visible, "scale": [2, 2, 2]},
    ]
    mesh = load_gltf(nodes=nodes, scenes=[], extensionsRequired=["KHR_node_visibility"])
    assert compute_area(mesh) == 4


def test_gltf_skin_follows_joints_and_ignores_its_node_transform(load_gltf):
    """Joint 0 lifts by 4. Joint 1 inherits the lift, and doubles x about x = 1."""
    joints = np.zeros((2, 4, 4), "B")
    joints[1] = 1
    weights = np.zeros((2, 4, 4), "<f4")
    weights[:, :, 2] = [[1, 1, 0.5, 0], [0, 0, 0.5, 1]]
    inverse_binds = np.array([np.eye(4), np.eye(4)], "<f4")
    inverse_binds[1, 3, 0] = -1  # column-major
    names = ["POSITION", "JOINTS_0", "JOINTS_1", "WEIGHTS_0", "WEIGHTS_1"]
    nodes = [
        {"mesh": 0, "skin": 0, "scale": [7, 7, 7]},
        {"translation": [0, 0, 4], "children": [2]},
        {"translation": [1, 0, 0], "scale": [2, 1, 1]},
    ]
    mesh = load_gltf(
        [SQUARE, *joints, *weights, inverse_binds],
        {"attributes": {name: i for i, name in enumerate(names)}, "targets": [{"POSITION": 0}]},
        mesh={"weights": [1]},
        nodes=nodes,
        skins=[{"joints": [1, 2], "inverseBindMatrices": 5}],
    )
    assert mesh.vertices.tolist() == [[0, 0, 4], [2, 0, 4], [2.5, 2, 4], [-1, 2, 4]]
    assert mesh.repairs == ()


def test_gltf_colours_are_linear(load_gltf):
    material = {"pbrMetallicRoughness": {"baseColorFactor": [1, 0.2158605, 0, 1]}}
    mesh = load_gltf(primitive={"material": 0}, materials=[material])
    assert (mesh.paint.colours == [255, 128, 0]).all()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "EXT_meshopt_compression"),
        ({"asset": {"version": "1.0"}}, "version 1.0"),
        ({"primitive": {"mode": 1}}, "no surface"),
        ({"accessor": {"count": 5}}, "not valid glTF"),
        ({"accessor": {"count": -1}}, "not valid glTF"),
        ({"accessor": {"count": 10**10}}, "over the limit"),
        (
            {"arrays": [SQUARE, np.array([0, 1, 4], "B")], "primitive": {"indices": 1}},
            "out of range",
        ),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "contains itself"),
        ({"nodes": [{"mesh": 0, "children": [1]}, {"mesh": 1}]}, r"meshes\[1\]"),
        ({"nodes": [{"mesh": 0, "children": [-1]}, {"mesh": 0}]}, r"nodes\[-1\]"),
    ],
)
def test_invalid_gltf_is_rejected(load_gltf, changes, cause):
    with pytest.raises(MeshError, match=cause):
        load_gltf(**changes)


def test_3mf_expands_every_instance(load_3mf):
    assert compute_area(load_3mf(*build_nested_objects(3))) == 1000


def test_3mf_skips_slicer_modifiers(load_3mf):
    items = "<item objectid='1'/><item objectid='2'/>"
    bambu = load_3mf(
        f"<object id='1'>{MESH}</object><object id='2' type='other'>{MESH}</object>", items
    )
    volume = "<volume firstid='0' lastid='0'><metadata key='volume_type' value='{}'/></volume>"
    config = (
        f"<config><object id='1'>{volume.format('ModelPart')}</object>"
        f"<object id='2'>{volume.format('SupportBlocker')}</object></config>"
    )
    objects = f"<object id='1'>{MESH}</object><object id='2'>{MESH}</object>"
    for mesh in (bambu, load_3mf(objects, items, config=config)):
        assert compute_area(mesh) == 1
        assert "modifiers" in mesh.repairs[0]


CURA = "<metadatagroup><metadata name='cura:{}'>{}</metadata></metadatagroup>"
SLIC3R = "<s:volumes><s:volume ts='0' te='0' modifier='{}'/></s:volumes></mesh>"


@pytest.mark.parametrize(
    ("attributes", "content", "is_helper"),
    [
        ("", CURA.format("anti_overhang_mesh", "True") + MESH, True),
        ("", CURA.format("infill_mesh", "True") + MESH, True),
        ("", CURA.format("cutting_mesh", "False") + CURA.format("support_enable", 1) + MESH, False),
        ("", MESH.replace("</mesh>", SLIC3R.format(1)), True),
        ("", MESH.replace("</mesh>", SLIC3R.format(0)), False),
        ("type='support'", MESH, True),
        ("", "<s:object type='slic3r.fill_density'>40%</s:object>" + MESH, False),
        ("", MESH + "<x:beam/><x:a><x:b/><triangle v1='0' v2='1' v3='2'/></x:a>", False),
        ("", MESH + "<component xmlns='urn:vendor' objectid='1'/>", False),
    ],
)
def test_3mf_helper_volumes_and_vendor_elements(load_3mf, attributes, content, is_helper):
    objects = f"<object id='1'>{MESH}</object><object id='2' {attributes}>{content}</object>"
    mesh = load_3mf(objects, "<item objectid='1'/><x:item objectid='1'/><item objectid='2'/>")
    assert (compute_area(mesh), len(mesh.repairs)) == ((1, 1) if is_helper else (2, 0))


def test_3mf_bambu_subtype_applies_per_component(load_3mf):
    component = (
        "<component p:path='/3D/Other.model' objectid='1' transform='{0} 0 0 0 1 0 0 0 1 0 0 0'/>"
    )
    parts = [f"<part id='1' subtype='{name}_part'/>" for name in ("normal", "negative", "normal")]
    components = "".join(map(component.format, (1, 2, 4)))
    mesh = load_3mf(
        f"<object id='2'><components>{components}</components></object>",
        "<item objectid='2'/>",
        f"<object id='1'>{MESH}</object>",
        f"<config><object id='2'>{''.join(parts)}</object></config>",
        "model_settings",
    )
    assert (compute_area(mesh), len(mesh.repairs)) == (1 + 4, 1)


def test_3mf_with_only_supports_keeps_them(load_3mf):
    mesh = load_3mf(f"<object id='1' type='support'>{MESH}</object>", "<item objectid='1'/>")
    assert (compute_area(mesh), mesh.repairs) == (1, ())


def test_3mf_over_compression_ratio_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "RATIO_EXEMPT_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.3mf", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("3D/3dmodel.model", " " * 100_000)
    with pytest.raises(MeshError, match="100 times its compressed size"):
        load_mesh(tmp_path / "a.3mf")


def test_3mf_parts_and_colours(load_3mf):
    other = "<colorgroup id='2'><color color='#000000'/><color color='#FF800080'/></colorgroup>"
    other += f"<object id='1' pid='2' pindex='1'>{MESH}</object>"
    item = "<item objectid='1' p:path='/3d/other.model' transform='0 1 0 -1 0 0 0 0 1 5 0 0'/>"
    mesh = load_3mf("", item, other)
    assert mesh.vertices.tolist() == [[5, 0, 0], [5, 2, 0], [4, 0, 0]]
    assert (mesh.paint.colours == [255, 128, 0]).all()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (build_nested_objects(12), "over the limit"),
        ((build_nested_objects(0)[0], "<item objectid='0'/><item objectid='7'/>"), "object 7"),
        (
            ("<object id='0'><component objectid='0'/></object>", build_nested_objects(0)[1]),
            "contains itself",
        ),
        ((f"<object id='0'>{MESH}<b:beam/></object>", build_nested_objects(0)[1]), "beam"),
    ],
)
def test_invalid_3mf_is_rejected(load_3mf, model, cause):
    with pytest.raises(MeshError, match=cause):
        load_3mf(*model)


def test_collada_instances_of_a_concave_textured_polygon(tmp_path):
    (path := tmp_path / "a.dae").write_text(DAE)
    Image.new("RGB", (1, 1), "red").save(tmp_path / "my wood.png")
    mesh = load_mesh(path, colour=True)
    assert (compute_area(mesh), mesh.up, mesh.repairs) == (2.5 * 5, "z", ())
    assert (mesh.vertices[:, 2] == 4684683.3).all()
    assert (mesh.paint.uv == [0.25, 0.5]).all()
    assert mesh.paint.images[mesh.paint.texture[-1]].tolist() == [[[255, 0, 0]]]
    assert "my wood.png" in [file.name for file in find_referenced_files(path, path.read_bytes())]


@pytest.mark.parametrize(
    "changes",
    [
        {"<scale>": "<rotate>1 1 0 90</rotate><rotate>0 0 0 30</rotate><scale>"},
        {"4684683.3": "4684683,3", " .5 ": " 0,5 ", ".25": "-1.#IND", "2 2 1<": "2,0 2,0 1,0<"},
        {"4684683.3": "0 7", 'stride="3"': 'stride="4"', "0 2 0 7<": "0 2 0 7 7<"},
    ],
    ids=["rotation axes", "3ds Max numbers", "stride"],
)
def test_collada_exporter_variants(tmp_path, changes):
    text = DAE
    for old, new in changes.items():
        text = text.replace(old, new)
    (tmp_path / "a.dae").write_text(text)
    assert compute_area(load_mesh(tmp_path / "a.dae")) == pytest.approx(12.5)


def test_collada_tolerates_only_material_errors(tmp_path):
    (path := tmp_path / "a.dae").write_text(DAE.replace('url="#e"', 'url="#missing"'))
    mesh = load_mesh(path, colour=True)
    assert (compute_area(mesh), mesh.paint, len(mesh.repairs)) == (12.5, None, 1)
    for old, new in (
        ('<node><instance_node url="#n"/>', '<node><instance_geometry url="#missing"/>'),
        ('<node><instance_node url="#n"/>', '<node><instance_node url="#missing"/>'),
        ("<vcount>5", "<vcount>4"),
        ("</polylist>", "</polylist></mesh><brep/><mesh>"),
    ):
        path.write_text(DAE.replace(old, new))
        with pytest.raises(MeshError):
            load_mesh(path)


@pytest.mark.parametrize("suffix", ["gltf", "glb", "3mf", "dae"])
def test_fuzzed_scene_is_valid_or_raises_mesh_error(tmp_path, load_gltf, mangle, suffix):
    """Half of the mutations change only a number, so that they pass the JSON or XML parser."""
    rng, path = np.random.default_rng(0), tmp_path / f"a.{suffix}"
    load_gltf([SQUARE, ROWS, SQUARE[1:3]], accessor={"sparse": SPARSE}, primitive={"mode": 5})
    objects, items = build_nested_objects(1)
    original = {
        "gltf": (tmp_path / "a.gltf").read_bytes(),
        "glb": trimesh.creation.box().export(file_type="glb"),
        "3mf": f"<model><resources>{objects}</resources><build>{items}</build></model>".encode(),
        "dae": DAE.encode(),
    }[suffix]
    numbers, loaded_count = list(re.finditer(rb"\d+", original)), 0
    for iteration in range(300):
        number, value = numbers[rng.integers(len(numbers))], rng.choice([-1, 0, 1, 2, 7, 2**40])
        edited = original[: number.start()] + b"%d" % value + original[number.end() :]
        path.write_bytes(data := edited if iteration % 2 else mangle(original, rng))
        if suffix == "3mf":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("3D/3dmodel.model", data)
        assert len(find_referenced_files(path, data)) < 9
        try:
            mesh = load_mesh(path, colour=True)
        except MeshError:
            continue
        loaded_count += 1
        assert np.isfinite(mesh.vertices).all()
        assert np.unique(mesh.faces).tolist() == list(range(len(mesh.vertices)))
    assert 15 < loaded_count < 285
