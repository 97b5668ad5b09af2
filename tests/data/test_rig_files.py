"""Rig files as spreadsheets save them and as users type them."""

import numpy as np
import pytest

from mvpipe.data import MvpipeError
from mvpipe.render.rigs import load_rig


@pytest.fixture
def load_content(tmp_path):
    def load_content(content):
        (tmp_path / "rig.csv").write_bytes(content)
        return load_rig(str(tmp_path / "rig.csv"))

    return load_content


@pytest.mark.parametrize(
    "text",
    [
        "z,y,x\n1,0,0\n0,-0.8,0.6",
        "z y x\n1 0 0\n0 -0.8 0.6",
        "axis_y,axis_x,axis_z\n0,0,1\n-0.8,0.6,0",
        'name,x,y,z,note\ntop view,0,0,1,\nside,0.6,-0.8,0,"low, left"',
        "#,X (mm),Y (mm),Z (mm)\n1,0,0,1\n2,0.6,-0.8,0",
        "2 cameras\n\nx,y,z\n0,0,1\n0.6,-0.8,0",
        "x and y against z\nz;y;x\n1;0;0\n0;(0,8);0,6",
        "sep=,\nx,y,z\n0,0,1\n0.6,-0.8,0",
        "sep=;\n0;0;1\n0,600;-0,800;0",
        "0\t0\t1\n0,6\t-0,8\t0",
        "x|y|z\n0|0|1\nx|y|z\n0.6|-0.8|0",
        "x,y,z\n0 0 1\n0.6, -0.8, 0;",
        "name,x,y,z\ntop,0,0,1\nside,0.6,-0.8,0\nTotal,0.6,-0.8,1",
    ],
)
def test_spreadsheet_variants_equal_clean_file(load_content, text):
    assert load_content(text.encode()).tolist() == [[0, 0, 1], [0.6, -0.8, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t0\t0\n1,200\t5\t0", "line 2.*ambiguous comma"),
        ("x;y;z\n1.000;0,5;0", "line 2.*ambiguous comma"),
        ("0,6;1", "line 1.*not three numbers"),
        ("x,y,z,x\n1,0,0,2", "two columns 'x'"),
        ("My rig\n1,0,0", "Add the header x,y,z"),
    ],
)
def test_ambiguous_file_error_names_cause(load_content, text, message):
    with pytest.raises(MvpipeError, match=message):
        load_content(text.encode())


@pytest.mark.parametrize("text", ["(0.6),0.8,0", "−0.6 0.8 0", "(-0.6, 0.8, 0) #FRONT"])
def test_negative_number_formats_keep_sign(load_content, text):
    assert load_content(text.encode()).tolist() == [[-0.6, 0.8, 0]]


@pytest.mark.parametrize("cell", [b"#N/A", b"#DIV/0!", b"#NAME?", b"####"])
def test_spreadsheet_error_value_is_not_a_comment(load_content, cell):
    with pytest.raises(MvpipeError, match="line 2"):
        load_content(b"1,0,0\n" + cell + b",0,1\n")


@pytest.mark.parametrize("header", [b"", b"x,y,z\n", b"x,y,z,name\n"])
def test_fuzzed_row_leaves_other_rows_intact_or_is_rejected_by_name(load_content, mangle, header):
    rng = np.random.default_rng(0)
    accepted_count = 0
    for _ in range(150):
        try:
            cameras = load_content(header + b"3,0,4\n" + mangle("-2,1.5,0", rng) + b"\n0,-2,0\n")
        except MvpipeError as error:
            assert "rig.csv" in str(error)
        else:
            accepted_count += 1
            assert cameras[[0, -1]].tolist() == [[0.6, 0, 0.8], [0, -1, 0]]
    assert 0 < accepted_count < 100
