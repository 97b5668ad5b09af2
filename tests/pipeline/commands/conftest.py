"""Further datasets and models. They are shared by all tests, since training starts a subprocess."""

import csv
import shutil
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import trimesh

from mvpipe.data import load_mesh
from mvpipe.data.datasets import demo_meshes, solids, write_off
from mvpipe.pipeline import extract, render, run, train

CUSTOM_HEAD = """
import os
from pathlib import Path

from mvpipe.models.heads.pooling import MaxPool

Path(os.environ.get("HEAD_MARKER", os.devnull)).touch()


class Custom(MaxPool):
    pass
"""


@pytest.fixture(scope="session")
def to_trimesh():
    """Convert a mesh, or the mesh file at a path, to a `trimesh.Trimesh`."""

    def to_trimesh(source):
        mesh = source if hasattr(source, "faces") else load_mesh(source)
        return trimesh.Trimesh(mesh.vertices.copy(), mesh.faces, process=False)

    return to_trimesh


@pytest.fixture(scope="session")
def read_csv():
    return lambda path: list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


@pytest.fixture
def chair_path(dataset):
    return dataset / "chair/test/chair_10.off"


@pytest.fixture(scope="session")
def end_to_end_model(baseline_workspace, run_stage, tmp_path_factory):
    """A 3DViewGraph that was trained end to end, in a copy of `baseline_workspace`."""
    workspace = shutil.copytree(baseline_workspace, tmp_path_factory.mktemp("end-to-end") / "work")
    settings = {"epochs": 2, "min_steps": 8}
    return run_stage(train, end_to_end=True, head="3dviewgraph", set=settings, workspace=workspace)


@pytest.fixture(scope="session")
def cross_validated_model(dataset, backbone, run_options, run_stage, tmp_path_factory):
    """A custom head on 18 shapes with no split. Each input has a relative path with "private"."""
    root = tmp_path_factory.mktemp("cross-validated")
    shapes = root / "private-data" / "shapes"
    shapes.mkdir(parents=True)
    lines = ["path,label", "empty.off,mug", "unreadable.obj,mug"]
    for path in dataset.glob("*/train/*_0[1-6].off"):
        shutil.copy(path, shapes)
        lines.append(f"{path.name},{path.parts[-3]}")
    (shapes / "empty.off").touch()
    (shapes / "unreadable.obj").write_text("mtllib /home/private/a.mtl\nf 1 2 3\n")
    (root / "private-labels.csv").write_text("\n".join(lines))
    (root / "private-rig.txt").write_text("1 0 0.5\n0 1 0.5\n-1 -1 0.5\n")
    (root / "private-head.py").write_text(CUSTOM_HEAD)
    shutil.copy(backbone.partition(":")[2], root / "private-weights.safetensors")
    options = run_options | {
        "labels": "private-labels.csv",
        "rig": "private-rig.txt",
        "head": "private-head.py:Custom",
        "backbone": "test_resnet:private-weights.safetensors",
    }
    with chdir(root):
        return run_stage(run, "private-data/shapes", **options, workspace=root / "work")[-1]


@pytest.fixture(scope="session")
def make_bolt():
    """Build a hexagon bolt. `length` is in multiples of `diameter`."""

    def make_bolt(diameter, length=5):
        head = solids.make_lathe([0.9, 0.9], [0, 0.65], side_count=6, origin=(0, 0, length))
        mesh = solids.concatenate_meshes([solids.make_lathe([0.5, 0.5], [0, length]), head])
        return trimesh.Trimesh(mesh.vertices * diameter, mesh.faces, process=False)

    return make_bolt


@pytest.fixture(scope="session")
def parts_workspace(
    dataset, make_bolt, to_trimesh, backbone, render_options, run_stage, tmp_path_factory
):
    """A workspace with the features of 8 unlabelled parts, with duplicates and special names."""
    root = tmp_path_factory.mktemp("parts")
    (parts := root / "parts").mkdir()
    make_bolt(6).export(parts / "M6.stl")
    make_bolt(6).apply_translation([500, -20, 3]).export(parts / "M6 copy.obj")
    make_bolt(12).export(parts / "M12.stl")
    make_bolt(6, length=6).export(parts / "M6 long.stl")
    to_trimesh(dataset / "chair/train/chair_01.off").export(parts / "chair.glb")
    shutil.copy(dataset / "mug/train/mug_01.off", parts / "=1+1 & co.off")
    for name, height in {"block.off": 9, "block.ply": 10}.items():
        to_trimesh(solids.make_box((1, 2, height))).export(parts / name)
    run_stage(render, parts, **render_options, workspace=root / "work")
    run_stage(extract, backbone=backbone, workspace=root / "work")
    return root / "work"


@pytest.fixture(scope="session")
def meshes_by_class():
    meshes = defaultdict(list)
    for label, mesh in demo_meshes(seed=3, per_class=8):
        meshes[label].append(mesh)
    return meshes


@pytest.fixture(scope="session")
def psb_results(meshes_by_class, run_options, run_stage, tmp_path_factory):
    """The results of `run` on 32 shapes in the PSB layout, whose splits share no class."""
    root = tmp_path_factory.mktemp("psb") / "benchmark"
    (classification_directory := root / "classification/v1/base").mkdir(parents=True)
    model_numbers = iter(range(90, 200))
    for split, labels in {"train": ("table", "vase"), "test": ("flange", "lamp")}.items():
        lines = ["PSB 1", "2 16"]
        for label in labels:
            lines.append(f"{label} 0 8")
            for mesh, number in zip(meshes_by_class[label], model_numbers, strict=False):
                (directory := root / f"db/{number // 100}/m{number}").mkdir(parents=True)
                write_off(mesh, directory / f"m{number}.off")
                lines.append(str(number))
        (classification_directory / f"{split}.cla").write_text("\n".join(lines))
    return run_stage(run, root, **run_options, workspace=root.parent / "work")


@pytest.fixture(scope="session")
def shrec_models(
    meshes_by_class, to_trimesh, run_options, train_options, run_stage, tmp_path_factory
):
    """A class model and a subclass model, trained on 32 shapes in the SHREC'17 layout."""
    root = tmp_path_factory.mktemp("shrec") / "benchmark"
    synsets = {"chair": (1, 1), "stool": (1, 11), "mug": (2, 2), "vase": (2, 21)}
    splits = ["train"] * 3 + ["val"] * 2 + ["test"] * 3
    model_numbers = iter(np.random.default_rng(0).permutation(32))
    lines = ["id,synsetId,subSynsetId,modelId,split"]
    for label, (synset, subclass) in synsets.items():
        for mesh, split, number in zip(meshes_by_class[label], splits, model_numbers, strict=False):
            (root / f"{split}_normal").mkdir(parents=True, exist_ok=True)
            to_trimesh(mesh).export(root / f"{split}_normal/{number:06}.obj")
            lines.append(f"{number:06},{synset:08},{subclass:08},model{number},{split}")
    (root / "all.csv").write_text("\n".join(lines))
    workspace = root.parent / "work"
    class_model = run_stage(run, root, **run_options, workspace=workspace)[-1]
    return class_model, run_stage(train, **train_options, label="subclass", workspace=workspace)
