import json
import pickle
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest

from mvpipe.data import MvpipeError
from mvpipe.render import RenderOptions, load_rig


def test_ring_has_ordered_azimuths_and_given_elevation():
    x, y, z = load_rig("ring8", elevation=20).T
    assert np.degrees(np.arctan2(y, x)) % 360 == pytest.approx(np.arange(8) * 45)
    assert np.degrees(np.arctan2(z, np.hypot(x, y))) == pytest.approx(20)


def test_dodecahedron_has_published_order():
    p, q = 1.6180339887, 0.6180339887
    published = [
        (1, 1, 1), (1, 1, -1), (1, -1, 1), (1, -1, -1), (-1, 1, 1), (-1, 1, -1), (-1, -1, 1),
        (-1, -1, -1), (0, q, p), (0, q, -p), (0, -q, p), (0, -q, -p), (p, 0, q), (p, 0, -q),
        (-p, 0, q), (-p, 0, -q), (q, p, 0), (-q, p, 0), (q, -p, 0), (-q, -p, 0),
    ]  # fmt: skip
    assert load_rig("dodecahedron") == pytest.approx(np.array(published) / 3**0.5)


@pytest.mark.parametrize(
    "text",
    [
        "0 0 2\n1.5 -2 0",
        "\ufeffx,y,z\r\n0,0,1\r\n\r\n0.6,-0.8,0\r\n,,\r\n",
        "# my rig\n\t0\t0\t1e300  # top\n3, -4, 0\n",
        '"X";"Y";"Z"\n0;0;1\n0,6;-0,8;0\n',
        "[\n[0, 0, 1],\n(3, -4, 0)\n]",
    ],
)
def test_rig_file_variants_give_same_directions(tmp_path, text):
    (tmp_path / "rig.txt").write_bytes(text.encode())
    assert load_rig(str(tmp_path / "rig.txt")) == pytest.approx(
        np.array([[0, 0, 1], [0.6, -0.8, 0]])
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "0 cameras"),
        ("1 0 0\n0 1", "line 2"),
        ("1 0 0 1", "line 1"),
        ("1 O 0\n0 1 0", "line 1"),
        ("1 0 0\nx y z", "line 2"),
        ("azimuth,elevation,distance\n30,30,2", "no column .x."),
        ("1 0 0\n0 0 0", "Camera 2"),
        ("1 nan 0", "Camera 1"),
        ("nan nan nan\n1 0 0", "Camera 1"),
        pytest.param("1 0 0\n" * 257, "257 cameras", id="many"),
        pytest.param(" " * 2_000_000, "too large", id="large"),
    ],
)
def test_invalid_rig_file_error_names_file(tmp_path, text, message):
    (tmp_path / "rig.txt").write_text(text)
    with pytest.raises(MvpipeError, match=message) as error:
        load_rig(str(tmp_path / "rig.txt"))
    assert "rig.txt" in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dodecahedra"], "Did you mean 'dodecahedron'"),
        (["ring0"], "0 cameras"),
        (["ring99999999999"], "between 1 and 256"),
        (["ring" + "9" * 5000], "Unknown rig"),
        (["absent.txt"], "no rig file"),
        (["ring12", 90], "elevation"),
        (["ring12", float("nan")], "elevation"),
    ],
)
def test_invalid_rig_is_rejected(arguments, message):
    with pytest.raises(MvpipeError, match=message):
        load_rig(*arguments)


def test_options_round_trip_through_json_and_pickle():
    options = RenderOptions(np.random.default_rng(0).normal(size=(200, 3)), rotate="so3", seed=3)
    assert RenderOptions(**json.loads(json.dumps(asdict(options)))) == options
    assert hash(pickle.loads(pickle.dumps(options))) == hash(options)


def test_options_reset_fields_with_no_effect():
    def get_key(cameras=((1, 0, 0),), **fields):
        return json.dumps(asdict(RenderOptions(cameras, **fields)))

    assert get_key(seed=5, crease=10) == get_key([[2.0, -0.0, 0]]) == get_key(size=np.int64(224))
    assert get_key(normals="smooth", crease=30) == get_key(normals="smooth")
    assert get_key(normals="smooth", crease=10) != get_key(normals="smooth")
    assert get_key(rotate="up", seed=5) != get_key(rotate="up")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"framing": "tigth"}, "Did you mean 'tight'"),
        ({"size": 7}, "size"),
        ({"size": 1025}, "size"),
        ({"size": 22.4}, "size"),
        ({"crease": float("nan")}, "crease"),
        ({"seed": -1}, "seed"),
        ({"colour": True}, "--renderer gl"),
        ({"cameras": [[1, 0]]}, "x, y, z"),
        ({"cameras": "ring12"}, "x, y, z"),
    ],
)
def test_invalid_options_are_rejected(fields, message):
    with pytest.raises(MvpipeError, match=message):
        RenderOptions(**{"cameras": [[1, 0, 0]]} | fields)


def test_import_loads_no_heavy_library():
    script = (
        "import sys, mvpipe.render as r\n"
        "assert r.get_renderer_identity(r.RenderOptions(r.load_rig('ring12'))) == 'raster'\n"
        "assert not {'numba', 'PIL', 'pyrender', 'scipy', 'trimesh'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
