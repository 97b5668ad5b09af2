import csv
import io
import shutil

import numpy as np
import pytest

from mvpipe.data import MvpipeError
from mvpipe.data.datasets import LabelFile, open_dataset
from mvpipe.data.datasets.labels import read_labels

FILES = ["a/Würfel.stl", "a/m6.5.obj", "a/m6.5.stl", "a/same.off", "b/007.stl", "b/same.off"]
CLEAN = "path,label,split,group\na/Würfel.stl,big box,train,g\nb/007.stl,nut,val,\n"
EXPECTED = {"a/Würfel.stl": ("big box", "train", "g"), "b/007.stl": ("nut", "val", "")}


@pytest.fixture
def root(tmp_path):
    for name in FILES:
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).touch()
    return tmp_path / "set"


def open_with_labels(root, text, **columns):
    (root / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(root, labels=LabelFile(**columns))


def get_labels(dataset):
    return {s.id: (s.label, s.split, s.group) for s in dataset.shapes if s.label}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        CLEAN.replace("path,label,split", "File Name,CLASS,Split").replace(",val", ",Validation"),
        CLEAN.replace("ü", "u\u0308").replace("big box", "big\u00a0 box"),
        CLEAN.replace("a/", "C:\\data\\set\\A\\").replace("b/", "./b/"),
        CLEAN.replace("a/Würfel.stl", "würfel").replace("b/007.stl", "7"),
        CLEAN + CLEAN,
        CLEAN.replace("nut", "nut\0\0"),
        CLEAN + "a/same.off,#N/A,,\n",
        "sep=;\nParts, by kind\n\n" + CLEAN.replace(",", ";"),
        'note;"label";"part";split;group\n"x;\ny";"big box";"Würfel";"train";"g"\n;nut;007;val',
    ],
)
def test_spreadsheet_variants_equal_clean_file(root, text):
    dataset = open_with_labels(root, text)
    assert get_labels(dataset) == EXPECTED
    assert [shape.id for shape in dataset.shapes] == FILES
    assert "0 unmatched, 0 conflicting" in dataset.notes[0]


def test_part_name_labels_every_format(root):
    assert list(get_labels(open_with_labels(root, "part,label\nm6.5,bolt"))) == [
        "a/m6.5.obj",
        "a/m6.5.stl",
    ]


def test_rows_are_counted_and_conflicts_give_no_label(root):
    rows = "007,nut\nsame,x\nWürfel,box\na/Würfel.stl,cube\nmissing.stl,nut\nb/m6.5.obj,bolt"
    dataset = open_with_labels(root, f"path,label\n{rows}")
    assert "1 row matched, 2 unmatched, 3 conflicting" in dataset.notes[0]
    assert "line 3 (same matches 2 files), line 4 (Würfel: box or cube)" in dataset.notes[2]
    usable = [shape.id for shape in dataset.shapes if shape.label and not shape.error]
    assert usable == ["b/007.stl"]
    missing = dataset.shapes[-1]
    assert (missing.id, missing.label) == ("missing.stl", "nut")
    assert "line 6 of labels.csv" in missing.error


def test_missing_path_does_not_match_same_base_name(root):
    (root / "x.stl").touch()
    shapes = open_with_labels(root, CLEAN + "a/x.stl,bolt").shapes
    assert [(s.id, bool(s.error)) for s in shapes if s.label == "bolt"] == [("a/x.stl", True)]


def test_footer_row_is_not_a_missing_shape(root):
    dataset = open_with_labels(root, CLEAN + "Exported on Monday")
    assert "1 unmatched" in dataset.notes[0]
    assert [shape.id for shape in dataset.shapes] == FILES


def test_options_override_columns_and_path(root, tmp_path):
    (root / "labels.csv").write_text("path,label\n007,wrong")
    (tmp_path / "other.csv").write_text("Teil,label,Group,Menge,Los\n007,no,nut,test,5")
    labels = LabelFile(str(tmp_path / "other.csv"), "teil", "group", "Menge", "Los")
    assert get_labels(open_dataset(root, labels=labels)) == {"b/007.stl": ("nut", "test", "5")}


def test_empty_split_cell_falls_back_to_directory(root):
    (root / "b").rename(root / "a" / "test")
    assert get_labels(open_with_labels(root, "path,label\n007,nut")) == {
        "a/test/007.stl": ("nut", "test", "")
    }


def test_label_file_is_found_in_zip_and_subdirectory(root, tmp_path):
    open_with_labels(root, CLEAN)
    assert len(get_labels(open_dataset(tmp_path))) == 2
    archive = shutil.make_archive(tmp_path / "z", "zip", tmp_path, "set")
    assert get_labels(open_dataset(archive)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("", {}, "no column 'path'"),
        ("007,nut", {}, "header has '007', 'nut'"),
        ("path;kind\n007;nut", {}, "no column 'label'.*'path', 'kind'.*--label-column"),
        ("path,label,label\n007,nut,bolt", {}, "two columns 'label'"),
        (CLEAN, {"group_column": "lot"}, "no column 'lot'"),
        (CLEAN.replace("train", "trian"), {}, "line 2: 'trian' is not a split"),
        ("path,label\n007,nut, hex", {}, "line 2 has more cells"),
        ('path,label\n007,"nut\nsame,x', {}, "line 2.*quotation"),
        ("id,label\nq1,nut", {}, "No row.*'id' has q1.*a/Würfel.stl"),
        (CLEAN.encode("cp1252"), {}, "CSV UTF-8"),
        (CLEAN.encode("utf-16"), {}, "CSV UTF-8"),
        (CLEAN, {"path": "nowhere.csv"}, "nowhere.csv"),
    ],
)
def test_invalid_label_file_error_names_cause(root, text, columns, message):
    with pytest.raises(MvpipeError, match=message):
        open_with_labels(root, text, **columns)


def test_quoted_labels_round_trip(root):
    rng = np.random.default_rng(0)
    for delimiter in ",;\t|" * 10:
        labels = {name: "".join(rng.choice(list("aé椅,;|'\"\\"), 5)) for name in FILES}
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(
            [("path", "label"), *labels.items()]
        )
        assert {
            shape.id: shape.label for shape in open_with_labels(root, text.getvalue()).shapes
        } == labels


def test_fuzzed_label_file_is_read_or_rejected_by_name(root, mangle):
    """Corrupt the last row only: the label of the intact row must survive."""
    rng = np.random.default_rng(0)
    intact, last_row = CLEAN.encode().split(b"b/007")
    accepted_count = 0
    for _ in range(300):
        try:
            dataset = open_with_labels(root, intact + mangle(b"b/007" + last_row, rng))
        except MvpipeError as error:
            assert "labels.csv" in str(error)
        else:
            accepted_count += 1
            assert get_labels(dataset)["a/Würfel.stl"] == EXPECTED["a/Würfel.stl"]
            assert [shape.id for shape in dataset.shapes if not shape.error] == FILES
    assert 50 < accepted_count < 250


def test_column_options_without_label_file_are_rejected(root):
    with pytest.raises(MvpipeError, match="--labels"):
        open_dataset(root, labels=LabelFile(label_column="kind"))


@pytest.mark.parametrize("header", ["path,kind,label", "path,label,other"])
def test_earlier_column_names_are_preferred_but_optional(tmp_path, header):
    (path := tmp_path / "new.csv").write_text(f"{header}\n007,nut,other")
    earlier = LabelFile("old.csv", label_column="kind", group_column="family")
    assert read_labels(["a.stl", "b/007.stl"], str(path), earlier)[0] == ["", "nut"]
