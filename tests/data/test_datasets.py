import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from mvpipe.data import MvpipeError
from mvpipe.data.datasets import LabelFile, list_meshes, open_dataset


def write_files(root, *names):
    """Create each of `names` under `root`, with its name as its content."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())
    return root


def get_labels_and_splits(path):
    return {shape.id: (shape.label, shape.split) for shape in open_dataset(path).shapes}


def make_symlink(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("no permission to create symbolic links")


LAYOUTS = {
    "class/split": {
        "bed/Train/a.off": ("bed", "train"),
        "bed/TEST/a.OFF": ("bed", "test"),
        "cup/validation/deep/b.stl": ("cup", "val"),
    },
    "split/class": {
        "train/bed/a.off": ("bed", "train"),
        "Val/bed/b.off": ("bed", "val"),
        "test/c.off": ("", "test"),
    },
    "train only": {"train/bed/a.off": ("bed", "train"), "train/cup/a.off": ("cup", "train")},
    "train and an unsplit class": {"train/bed/a.off": ("bed", "train"), "new/a.off": ("new", "")},
    "class": {
        "Stühle alt/é 1.obj": ("Stühle alt", ""),
        "椅子/x/model.obj": ("椅子", ""),
        "椅子/x/model.stl": ("椅子", ""),
        "loose.ply": ("", ""),
    },
    "one class": {"bed/train/a.off": ("bed", "train"), "bed/test/b.off": ("bed", "test")},
    "nested": {"x/y/bed/a.off": ("bed", ""), "x/y/cup/a.off": ("cup", "")},
    "nested splits": {"x/train/bed/a.off": ("bed", "train"), "x/test/bed/b.off": ("bed", "test")},
    "class named train": {"train/a.off": ("train", ""), "car/a.off": ("car", "")},
    "class named train/split": {
        "train/train/a.off": ("train", "train"),
        "train/test/b.off": ("train", "test"),
        "car/test/a.off": ("car", "test"),
    },
    "split/class named train": {
        "train/train/a.off": ("train", "train"),
        "test/train/b.off": ("train", "test"),
    },
    "flat": {"a.glb": ("", ""), "b.3MF": ("", "")},
}
IGNORED_FILES = [
    "README.md",
    ".DS_Store",
    "._a.off",
    ".git/a.off",
    "__MACOSX/bed/a.off",
    "textures/wood_001.png",
    "work/mvpipe-workspace.json",
    "work/deep/a.off",
    "out/mvpipe-export.json",
    "out/a.off",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_directory_and_zip_give_same_shapes(tmp_path, layout):
    expected = LAYOUTS[layout]
    root = write_files(tmp_path / "my parts", *expected, *IGNORED_FILES)
    (root / "empty class").mkdir()
    flat_zip = shutil.make_archive(tmp_path / "bare", "zip", root)
    nested_zip = shutil.make_archive(tmp_path / "nested", "zip", tmp_path, root.name)
    for path in (root, flat_zip, nested_zip):
        shapes = open_dataset(path).shapes
        assert get_labels_and_splits(path) == expected
        assert [shape.source.read_bytes().decode() for shape in shapes] == sorted(expected)


def test_zip_entry_names_from_macos_and_windows_are_decoded(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("set/StXXhle/a.off", "1")
        archive.writestr("set\\cup\\b.off", "2")
        archive.writestr("__MACOSX/set/._cup", "")
    path.write_bytes(path.read_bytes().replace(b"XX", "ü".encode()))
    shapes = open_dataset(path).shapes
    assert {s.id: s.source.read_bytes() for s in shapes} == {
        "Stühle/a.off": b"1",
        "cup/b.off": b"2",
    }


def test_symlinks_are_followed_once_without_cycles(tmp_path):
    write_files(tmp_path, "set/bed/a.off", "store/cups/b.off", "store/c.off", "neighbour/d.off")
    root = tmp_path / "set"
    make_symlink(root / "cup", tmp_path / "store/cups")
    make_symlink(root / "bed/c.off", tmp_path / "store/c.off")
    make_symlink(root / "bed/broken.off", tmp_path / "gone.off")
    make_symlink(root / "alias", root / "bed")
    make_symlink(root / "bed/up", root)
    make_symlink(root / "bed/far up", tmp_path)
    make_symlink(root / "itself", root / "itself")
    make_symlink(tmp_path / "store/cups/back", root)
    make_symlink(tmp_path / "store/cups/up", tmp_path / "store")
    assert list(get_labels_and_splits(root)) == [
        "bed/a.off",
        "bed/broken.off",
        "bed/c.off",
        "cup/b.off",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject non-UTF-8 names")
def test_non_utf8_file_name_is_escaped_in_id(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.off")).write_bytes(b"1")
    (shape,) = open_dataset(tmp_path).shapes
    assert (shape.id.encode(), shape.source.read_bytes()) == (rb"caf\xe9.off", b"1")


def test_open_dataset_does_not_write_to_dataset(tmp_path):
    before = sorted(write_files(tmp_path, "bed/a.off").rglob("*"))
    open_dataset(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


def test_root_directory_with_marker_file_is_listed(tmp_path):
    assert list(get_labels_and_splits(write_files(tmp_path, "mvpipe-export.json", "a.off"))) == [
        "a.off"
    ]


def test_single_mesh_file_is_a_dataset(tmp_path):
    assert get_labels_and_splits(write_files(tmp_path, "a.off", "b.off") / "a.off") == {
        "a.off": ("", "")
    }


@pytest.mark.parametrize("name", ["demo", "ModelNet10"])
def test_local_path_takes_precedence_over_name(tmp_path, monkeypatch, name):
    monkeypatch.setattr("mvpipe.data.datasets.download._download_archive", None)
    monkeypatch.chdir(write_files(tmp_path, f"{name}/mine.off"))
    assert list(get_labels_and_splits(name)) == ["mine.off"]


def test_errors_name_expected_inputs(tmp_path):
    with pytest.raises(MvpipeError, match=r"contains 2 fbx.*\.stl.*view images"):
        open_dataset(write_files(tmp_path, "a.fbx", "b.FBX"))
    with pytest.raises(MvpipeError, match="Did you mean 'ModelNet40'"):
        open_dataset("modelnet-40")
    with pytest.raises(MvpipeError, match="no directory or file"):
        open_dataset("")
    with pytest.raises(MvpipeError, match=r"bad\.zip"):
        open_dataset(write_files(tmp_path, "bad.zip") / "bad.zip")


def test_unsupported_formats_are_reported(tmp_path):
    (note,) = open_dataset(write_files(tmp_path, "a.stl", "a.SLDPRT", "b.FBX", "b.txt")).notes
    assert "1 file in unsupported formats: b.FBX." in note


def test_step_files_without_reader_fail_early(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cascadio", None)
    with pytest.raises(MvpipeError, match="pip install"):
        open_dataset(write_files(tmp_path, "a.off", "b.STEP"))


def test_labels_differing_only_in_case_are_reported(tmp_path):
    dataset = open_dataset(write_files(tmp_path, "train/Bed/a.off", "test/bed/b.off"))
    assert "bed and Bed" in dataset.notes[-1]


def test_label_level_is_reported_only_for_nested_classes(tmp_path):
    nested = write_files(
        tmp_path / "nested", "all/bolts/hex/a.stl", "all/bolts/hex/b.stl", "all/nuts/c.stl"
    )
    (note,) = open_dataset(nested).notes
    assert "level 2, such as 'bolts' for all/bolts/hex/b.stl" in note
    assert "--label-level 3 would make it 'hex'" in note
    (nested / "labels.csv").write_text("path,label\na,x\nb,x\nc,y")
    assert "level" not in " ".join(open_dataset(nested).notes)
    names = ["bed/train/a.off", "bed/train/b.off", "cup/c/model.obj", "cup/c/model.stl"]
    assert open_dataset(write_files(tmp_path / "plain", *names)).notes == []
    names = ["home/bed/train/a.off", "home/bed/train/b.off", "road/car/train/c.off"]
    (note,) = open_dataset(write_files(tmp_path / "families", *names)).notes
    assert "level 2, such as 'bed'" in note and "--label-level 1 would make it 'home'" in note


@pytest.mark.parametrize(
    ("level", "expected", "note"),
    [
        (1, ["", "acme", "acme", "other", "other"], "level 1, such as 'acme'"),
        (2, ["", "bolts", "acme", "bolts", "nuts"], "same name are one class: bolts"),
        (3, ["", "hex", "acme", "bolts", "nuts"], "For 3 shapes with no directory at that level"),
    ],
)
def test_label_level_selects_the_directory(tmp_path, level, expected, note):
    names = ["a", "acme/bolts/hex/b", "acme/c", "other/bolts/d", "other/test/nuts/e"]
    write_files(tmp_path, *(f"{name}.stl" for name in names))
    dataset = open_dataset(tmp_path, labels=LabelFile(level=level))
    assert [shape.label for shape in dataset.shapes] == expected
    assert [shape.split for shape in dataset.shapes] == ["", "", "", "", "test"]
    assert note in " ".join(dataset.notes)


def test_unusable_label_level_is_rejected(tmp_path):
    write_files(tmp_path, "bed/train/a.off", "cup/b.off")
    with pytest.raises(MvpipeError, match=r"--label-level is 2.* at most 1"):
        open_dataset(tmp_path, labels=LabelFile(level=2))
    (tmp_path / "labels.csv").write_text("path,label\na,x")
    with pytest.raises(MvpipeError, match=r"from its labels\.csv"):
        open_dataset(tmp_path, labels=LabelFile(level=1))


def test_list_meshes_expands_directories_and_zips(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, "set/bed/a.off", "set/labels.csv", "b.off"))
    shutil.make_archive("z", "zip", ".", "set")
    sources = dict(list_meshes(["set/", "z.zip", "gone.off", "b.off"]))
    assert list(sources) == ["set/bed/a.off", "z.zip/bed/a.off", "gone.off", "b.off"]
    assert (
        sources["z.zip/bed/a.off"].read_bytes()
        == sources["set/bed/a.off"].read_bytes()
        == b"set/bed/a.off"
    )
    (tmp_path / "empty").mkdir()
    with pytest.raises(MvpipeError, match="no files"):
        list_meshes(["empty"])


def test_import_loads_no_heavy_library():
    code = "import json, sys, mvpipe.data.datasets; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"PIL", "pooch", "scipy", "torch", "trimesh"} & set(modules)
