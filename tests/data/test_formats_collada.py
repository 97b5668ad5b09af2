"""COLLADA transforms, primitives, controllers and materials."""

import numpy as np
import pytest
import trimesh
from PIL import Image

from mvpipe.data import MeshError, load_mesh

VERTEX = '<input semantic="VERTEX" source="#v" offset="0"/>'
TRIANGLE = f'<triangles count="1" material="m">{VERTEX}<p>0 1 2</p></triangles>'
INSTANCE = '<instance_geometry url="#g"/>'
# A 4 x 4 square, then a 1 x 1 square inside it.
FRAME = "0 0 0 4 0 0 4 4 0 0 4 0 1 1 0 2 1 0 2 2 0 1 2 0"


def build_source(name, values, params="X", stride=None, array="float"):
    """A space in `params` is an unnamed parameter."""
    tags = "".join(f'<param name="{p}"/>' if p != " " else "<param/>" for p in params)
    return (
        f'<source id="{name}"><{array}_array>{values}</{array}_array><technique_common>'
        f'<accessor stride="{stride or len(params)}">{tags}</accessor></technique_common></source>'
    )


def build_geometry(name="g", points="1 0 0 0 1 0 0 0 1", primitives=TRIANGLE, params="XYZ"):
    return (
        f'<geometry id="{name}"><mesh>{build_source("p", points, params)}<vertices id="v">'
        f'<input semantic="POSITION" source="#p"/></vertices>{primitives}</mesh></geometry>'
    )


def build_morph(method, weight):
    return (
        f'<controller id="morph"><morph source="#g" method="{method}">'
        f"{build_source('t', 'h', array='IDREF')}{build_source('w', weight)}<targets>"
        '<input semantic="MORPH_TARGET" source="#t"/><input semantic="MORPH_WEIGHT" source="#w"/>'
        "</targets></morph></controller>"
    )


@pytest.fixture
def load_collada(tmp_path):
    def load_file(nodes=f"<node>{INSTANCE}</node>", geometry=None, controllers="", libraries=""):
        target = build_geometry("h", "3 0 0 0 3 0 0 0 3")
        (tmp_path / "a.dae").write_text(
            f"<COLLADA>{libraries}<library_geometries>{geometry or build_geometry()}{target}"
            f"</library_geometries><library_controllers>{controllers}</library_controllers>"
            f"<library_visual_scenes><visual_scene>{nodes}</visual_scene></library_visual_scenes>"
            "</COLLADA>"
        )
        return load_mesh(tmp_path / "a.dae", colour=True)

    return load_file


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ("<rotate>0 0 2 90</rotate>", [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
        ("<scale>2 2 2</scale><translate>1 0 0</translate>", [[4, 0, 0], [2, 2, 0], [2, 0, 2]]),
        ("<lookat>5 0 0 0 0 0 1 0 2</lookat>", [[5, 1, 0], [5, 0, 1], [6, 0, 0]]),
        ("<skew>45 0 2 0 3 0 0</skew>", [[1, 0, 0], [1, 1, 0], [0, 0, 1]]),
        ("<skew>-45 1 1 0 1 0 0</skew>", [[1, 0, 0], [-1, 1, 0], [0, 0, 1]]),
    ],
)
def test_transform_maps_the_unit_vectors(load_collada, transform, expected):
    mesh = load_collada(f"<node>{transform}{INSTANCE}</node>")
    np.testing.assert_allclose(mesh.vertices, expected, atol=1e-12)


def test_instance_of_a_scene_node_excludes_its_ancestors(load_collada):
    mesh = load_collada(
        '<node><scale>2 2 2</scale><instance_node url="#a%20b"/></node>'
        f'<node><scale>5 5 5</scale><node id="a b"><scale>3 3 3</scale>{INSTANCE}</node></node>'
    )
    assert mesh.vertices.sum(axis=1).tolist() == [6, 6, 6, 15, 15, 15]


@pytest.mark.parametrize(
    ("tag", "lists", "expected"),
    [
        ("polygons", "<ph><p>0 1 2 3</p><h>4 5 6 7</h></ph>", 15),
        ("polygons", "<p>4 5 6</p><ph><p>3 2 1 0</p><h>4 5 6 7</h></ph>", 0.5 - 15),
        ("tristrips", "<p>0 1 3 2</p><p>4 5 7 6</p>", 17),
        ("trifans", "<p>0 1 2 3</p><p>4 5 6</p>", 16.5),
        ("triangles", "<p>0 1 2</p><p>0 2 3</p>", 16),
    ],
)
def test_primitive_has_expected_signed_area(load_collada, tag, lists, expected):
    primitives = f'<{tag} count="1">{VERTEX}{lists}</{tag}><lines>{VERTEX}<p>0 1</p></lines>'
    mesh = load_collada(geometry=build_geometry("g", FRAME, primitives))
    assert trimesh.triangles.cross(mesh.vertices[mesh.faces])[:, 2].sum() / 2 == expected


def test_unnamed_parameter_is_skipped(load_collada):
    geometry = build_geometry(points="1 9 0 0 0 9 1 0 0 9 0 1", params="X YZ")
    assert load_collada(geometry=geometry).vertices.tolist() == np.eye(3).tolist()


@pytest.mark.parametrize(("method", "scale"), [("NORMALIZED", 1.5), ("RELATIVE", 1.75)])
def test_morph_weights(load_collada, method, scale):
    nodes = '<node><instance_controller url="#morph"/></node>'
    mesh = load_collada(nodes, controllers=build_morph(method, 0.25))
    assert mesh.vertices.tolist() == (scale * np.eye(3)).tolist()


@pytest.mark.parametrize(
    ("sid", "expected", "repair_count"),
    [("j", [[3, 0, 8], [1, 2, 4], [1, 0, 2]], 0), ("other", [[3, 0, 0], [1, 2, 0], [1, 0, 2]], 1)],
)
def test_skin_over_morph(load_collada, sid, expected, repair_count):
    """The morph doubles, the bind shape adds 1 to x, and the joint adds 10 - 2 to z."""
    joint = '<input semantic="JOINT" source="#j" offset="0"/>'
    skin = (
        '<controller id="skin"><skin source="#morph">'
        "<bind_shape_matrix>1 0 0 1 0 1 0 0 0 0 1 0 0 0 0 1</bind_shape_matrix>"
        + build_source("j", "j", array="Name")
        + build_source("b", "1 0 0 0 0 1 0 0 0 0 1 -2 0 0 0 1", stride=16)
        + build_source("w", "1 .5")
        + f'<joints>{joint}<input semantic="INV_BIND_MATRIX" source="#b"/></joints>'
        f'<vertex_weights>{joint}<input semantic="WEIGHT" source="#w" offset="1"/>'
        "<vcount>1 2 0</vcount><v>0 0 0 1 -1 1</v></vertex_weights></skin></controller>"
    )
    transform = "" if repair_count else "<scale>4 4 4</scale>"
    nodes = (
        f'<node id="root"><translate>0 0 10</translate><node sid="{sid}"/></node><node>{transform}'
        '<instance_controller url="#skin"><skeleton>#root</skeleton></instance_controller></node>'
    )
    mesh = load_collada(nodes, controllers=skin + build_morph("NORMALIZED", 0.5))
    np.testing.assert_allclose(mesh.vertices, expected, atol=1e-12)
    assert len(mesh.repairs) == repair_count


def test_version_1_5_texture_uses_the_bound_coordinate_set(load_collada, tmp_path):
    Image.new("RGB", (1, 1), "red").save(tmp_path / "a.png")
    libraries = (
        '<library_images><image id="i"><init_from><ref>a.png</ref></init_from></image>'
        '</library_images><effect id="e"><profile_COMMON><newparam sid="s"><sampler2D>'
        '<instance_image url="#i"/></sampler2D></newparam><technique><lambert><diffuse>'
        '<texture texture="s" texcoord="uv"/></diffuse></lambert></technique></profile_COMMON>'
        '</effect><material id="e"><instance_effect url="#e"/></material>'
    )
    sources = "".join(build_source(f"u{i}", f"{i} " * 6, "ST") for i in range(2))
    inputs = "".join(f'<input semantic="TEXCOORD" source="#u{i}" set="{i}"/>' for i in range(2))
    nodes = (
        '<node><instance_geometry url="#g"><instance_material symbol="m" target="#e">'
        '<bind_vertex_input semantic="uv" input_set="1"/></instance_material>'
        "</instance_geometry></node>"
    )
    geometry = build_geometry(primitives=sources + TRIANGLE.replace("<p>", inputs + "<p>"))
    paint = load_collada(nodes, geometry, libraries=libraries).paint
    assert paint.uv.tolist() == [[[1, 1]] * 3]
    assert paint.images[paint.texture[0]].tolist() == [[[255, 0, 0]]]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ('<node id="a"><instance_node url="#a"/></node>', "contains itself"),
        ('<node><instance_controller url="#loop"/></node>', "contains itself"),
        ('<node><instance_geometry url="b.dae#g"/></node>', "'b.dae#g', which it does not define"),
        (f"<node><scale>1 x 1</scale>{INSTANCE}</node>", "invalid number in the <scale> on line 1"),
    ],
)
def test_error_names_the_cause(load_collada, nodes, cause):
    with pytest.raises(MeshError, match=cause):
        load_collada(nodes, controllers='<controller id="loop"><skin source="#loop"/></controller>')
