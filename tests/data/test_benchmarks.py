import gzip
import zipfile
from collections import Counter

import numpy as np
import pytest

from mvpipe.data import MvpipeError
from mvpipe.data.datasets import open_dataset
from mvpipe.data.datasets.psb import read_class_file
from mvpipe.data.source import Source

HEADER = "id,synsetId,subSynsetId,modelId,split\n"
ROWS = [
    "000009,02691156,02690373,aa,test\n",
    "000002,02691156,02691156,bb,train\n",
    "000005,03001627,03001627,cc,val\n",
]
NORMAL = ["test_normal/000009.obj", "train_normal/000002.obj", "val_normal/000005.obj"]
PERTURBED = [name.replace("normal", "perturbed") for name in NORMAL]
CLASSES = "PSB 1\n3 3\n\naircraft 0 0\n\nbiplane aircraft 2\n1118\n7\n\ndog 0 1\n20\n"


@pytest.fixture
def write_zip(tmp_path):
    def write_zip(meshes, texts=()):
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            for name, text in (dict.fromkeys(meshes, "") | dict(texts)).items():
                archive.writestr(f"set/{name}", text)
        return tmp_path / "set.zip"

    return write_zip


@pytest.mark.parametrize(
    "label_files",
    [
        {"all.csv": HEADER + "".join(ROWS)},
        {"all.csv": HEADER + "".join(row.lstrip("0").replace(",0", ",") for row in ROWS)},
    ],
    ids=["as published", "without leading zeros"],
)
def test_shrec17_preserves_ids_subclasses_and_row_order(write_zip, label_files):
    dataset = open_dataset(write_zip([*NORMAL[:2], "val_normal/000077.obj"], label_files))
    assert (dataset.up, dataset.protocol, dataset.variant) == ("y", "shrec17", "normal")
    assert [(s.id, s.label, s.subclass, s.split, s.order) for s in dataset.shapes] == [
        ("000002", "02691156", "02691156", "train", 1),
        ("000005", "03001627", "03001627", "val", 2),
        ("000009", "02691156", "02690373", "test", 0),
    ]
    assert [bool(shape.error) for shape in dataset.shapes] == [False, True, False]
    assert "val_normal/000005.obj" in dataset.shapes[1].error
    assert "Skipped 1 shape " in dataset.notes[-1]


def test_shrec17_reads_one_label_file_per_split(write_zip):
    label_files = {f"{row.split(',')[-1].strip()}.csv": HEADER + row for row in ROWS}
    assert [s.split for s in open_dataset(write_zip(NORMAL, label_files)).shapes] == [
        "train",
        "val",
        "test",
    ]


def test_shrec17_never_mixes_variants(write_zip):
    label_files = {"all.csv": HEADER + "".join(ROWS)}
    assert open_dataset(write_zip(PERTURBED, label_files)).variant == "perturbed"
    both_variants = write_zip(NORMAL + PERTURBED[:2], label_files)
    assert all("_normal/" in shape.source.name for shape in open_dataset(both_variants).shapes)
    perturbed = open_dataset(f"{both_variants}:perturbed").shapes
    assert all("_perturbed/" in shape.source.name for shape in perturbed)
    assert sum(bool(shape.error) for shape in perturbed) == 1
    with pytest.raises(MvpipeError, match="none of its perturbed"):
        open_dataset(f"{write_zip(NORMAL, label_files)}:perturbed")
    with pytest.raises(MvpipeError, match="Only SHREC'17"):
        open_dataset(f"{write_zip(NORMAL)}:perturbed")


def test_shrec17_reads_view_images(write_zip):
    views = [f"{name[:-4]}_{view}.png" for name in NORMAL for view in (1, 2)]
    dataset = open_dataset(write_zip(views, {"all.csv": HEADER + "".join(ROWS)}))
    assert [(s.id, len(s.images)) for s in dataset.shapes] == [(f"00000{n}", 2) for n in "259"]


@pytest.mark.parametrize("row", [ROWS[0], "000003,02691156,,dd,test", "000003,1,1,dd,other"])
def test_shrec17_rejects_invalid_row(write_zip, row):
    with pytest.raises(MvpipeError, match="line 3"):
        open_dataset(write_zip(NORMAL, {"all.csv": HEADER + ROWS[0] + row}))


@pytest.mark.parametrize("label_files", [{}, {"all.csv": ""}, {"all.csv": HEADER}])
def test_shrec17_without_label_file_is_rejected(write_zip, label_files):
    with pytest.raises(MvpipeError, match=r"all\.csv"):
        open_dataset(write_zip(NORMAL, label_files))


@pytest.mark.parametrize("path", ["model.obj", "models/model_normalized.obj"], ids=["v1", "v2"])
def test_shapenet_is_labelled_by_synset(write_zip, path):
    models = ["02691156/aa", "03001627/aa", "03001627/zz"]
    meshes = [f"{model}/{path}" for model in models]
    unsplit = open_dataset(
        write_zip([*meshes, "02691156/aa/models/other.ply"], {"taxonomy.json": ""})
    )
    assert unsplit.up == "y"
    assert [shape.group for shape in unsplit.shapes] == ["aa", "aa", "zz"]
    assert [(s.id, s.label, s.split) for s in unsplit.shapes] == [(m, m[:8], "") for m in meshes]
    split = open_dataset(write_zip(meshes, {"all.csv": HEADER + "".join(ROWS)}))
    assert [(s.split, s.subclass) for s in split.shapes] == [
        ("test", "02690373"),
        ("test", "03001627"),
        ("", "03001627"),
    ]


def test_numbered_part_directories_are_not_shapenet(write_zip):
    dataset = open_dataset(write_zip(["20240105/a/model.obj", "20240106/b/model.obj"]))
    assert (dataset.up, dataset.notes) == ("z", [])


def open_psb(write_zip, numbers, train, test):
    meshes = [f"db/{n // 100}/m{n}/m{n}.off" for n in numbers]
    base = "classification/v1/base"
    return open_dataset(write_zip(meshes, {f"{base}/train.cla": train, f"{base}/test.cla": test}))


def test_psb_is_labelled_from_class_files(write_zip):
    dataset = open_psb(write_zip, [7, 8, 1118], CLASSES, "PSB 1 1 1 cat 0 1 8")
    assert (dataset.up, dataset.protocol) == ("y", "psb")
    assert [(s.id, s.label, s.split, bool(s.error)) for s in dataset.shapes] == [
        ("1118", "biplane", "train", False),
        ("20", "dog", "train", True),
        ("7", "biplane", "train", False),
        ("8", "cat", "test", False),
    ]


@pytest.mark.parametrize("text", ["", CLASSES[:-4], CLASSES + "21", CLASSES.replace("3 3", "3 4")])
def test_psb_rejects_invalid_class_file(write_zip, text):
    with pytest.raises(MvpipeError, match=r"train\.cla"):
        open_psb(write_zip, [7], text, "PSB 1 0 0")


def test_psb_published_class_files(write_zip, samples):
    train, test = ((samples / "psb" / f"{name}.cla").read_bytes() for name in ("train", "test"))
    shapes = open_psb(write_zip, range(1815), train, test).shapes
    assert not any(shape.error for shape in shapes)
    assert Counter(shape.split for shape in shapes) == {"train": 907, "test": 907}
    classes = {(shape.split, shape.label) for shape in shapes}
    assert Counter(split for split, _ in classes) == {"train": 90, "test": 92}


def test_shrec17_published_label_file(write_zip, samples):
    text = gzip.decompress((samples / "shrec17" / "all.csv.gz").read_bytes()).decode()
    rows = [line.split(",") for line in text.split()[1:]]
    meshes = [f"{row[4]}_normal/{row[0]}.obj" for row in rows[::100]]
    shapes = sorted(
        open_dataset(write_zip(meshes, {"all.csv": text})).shapes, key=lambda s: s.order
    )
    assert [[s.id, s.label, s.subclass] for s in shapes] == [row[:3] for row in rows]
    assert Counter(s.split for s in shapes) == {"train": 35764, "val": 5133, "test": 10265}
    assert [s.source.name for s in shapes if not s.error] == [f"set/{name}" for name in meshes]


def test_modelnet40_published_file_names(write_zip, samples):
    names = gzip.decompress((samples / "modelnet40" / "names.txt.gz").read_bytes()).decode().split()
    shapes = open_dataset(write_zip([f"{name}.off" for name in names])).shapes
    assert Counter(shape.split for shape in shapes) == {"train": 9843, "test": 2468}
    assert len({shape.label for shape in shapes}) == 40


def test_fuzzed_class_file_is_complete_or_rejected_by_name(tmp_path, mangle):
    rng = np.random.default_rng(0)
    for _ in range(200):
        (tmp_path / "test.cla").write_bytes(mangle(CLASSES, rng))
        try:
            assert len(read_class_file(Source(str(tmp_path), "test.cla"))) == 3
        except MvpipeError as error:
            assert "test.cla" in str(error)
