"""What `mvpipe serve` builds on: the label file, the recovered options, search and meshes."""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from mvpipe.data.datasets import LabelFile, open_dataset
from mvpipe.data.errors import MvpipeError
from mvpipe.data.formulas import escape_formula, unescape_formula
from mvpipe.data.store.outputs import load_outputs
from mvpipe.pipeline import clean, render, status
from mvpipe.pipeline.browsing.meshes import simplify_mesh
from mvpipe.pipeline.browsing.recorded_options import parse_command, recover_options
from mvpipe.pipeline.config import RunConfig
from mvpipe.pipeline.options import validate_config
from mvpipe.pipeline.stages.browse import Filters, load_mesh_buffer, open_collection
from mvpipe.pipeline.stages.explore import SearchQuery, search_collection
from mvpipe.pipeline.stages.label import set_label, undo_changes

MUG, CHAIR = "mug/train/mug_01.off", "chair/test/chair_10.off"


def read_shapes(dataset, path, **columns):
    """Return what `--labels path` gives each shape."""
    shapes = open_dataset(dataset, labels=LabelFile(str(path), **columns)).shapes
    return {shape.id: (shape.label, shape.split, shape.group) for shape in shapes}


@given(st.text("=+-@'\"; \t\r\na"))
def test_formula_escaping_is_reversible(text):
    escaped = escape_formula(text)
    assert unescape_formula(escaped) == text
    assert not any(cell.startswith(tuple("=+-@")) for cell in escaped.split(";"))


def test_edits_keep_other_labels_splits_and_groups(library, tmp_path):
    collection = open_collection(shutil.copytree(library / "work", tmp_path / "work"))
    columns = {"label_column": "Kind", "group_column": "Family"}
    expected = read_shapes(library / "shapes", library / "labels.csv", **columns)
    assert expected["mug/train/mug_03.off"] == ("mug", "train", "twins")
    labels = ["=SUM(A1)", "'=A1", "<b>", '-a, "b";@c', "007", "Écrou", ""]
    for id, label in zip([id for id in expected if id.startswith("mug/")], labels, strict=False):
        set_label(collection, id, label)
        expected[id] = label, *expected[id][1:]
    set_label(collection, "flange/train/flange_02.ply", "  pipe \n flange ")
    for suffix in ("off", "ply"):
        expected[f"flange/train/flange_02.{suffix}"] = "pipe flange", "train", ""

    path = collection.label_store.path
    assert read_shapes(library / "shapes", path) == expected
    assert open_collection("work").read_labels().current == [row[0] for row in expected.values()]
    cells = [cell for row in csv.reader(path.read_text("utf-8-sig").splitlines()) for cell in row]
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize(("label", "message"), [("#N/A", "empty cell"), ("a" * 201, "Shorten")])
def test_unreadable_label_is_refused(workspace, label, message):
    with pytest.raises(MvpipeError, match=message):
        set_label(open_collection(workspace), MUG, label)
    assert not (workspace / "labels").exists()


def test_concurrent_writers_lose_no_edit(workspace):
    collections = [open_collection(workspace) for _ in range(3)]
    ids = collections[0].table.ids
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda i: set_label(collections[i % 3], ids[i], str(i)), range(36)))
    assert open_collection(workspace).read_labels().current == list(map(str, range(36)))


def test_undo_keeps_later_edit_of_another_writer(workspace):
    first, second = open_collection(workspace), open_collection(workspace)
    mug_changes, chair_changes = set_label(first, MUG, "cup"), set_label(first, CHAIR, "seat")
    set_label(second, MUG, "beaker")
    undo_changes(first, chair_changes)
    with pytest.raises(MvpipeError, match="edited again"):
        undo_changes(first, mug_changes)
    labels = dict(zip(first.table.ids, first.read_labels().current, strict=True))
    assert (labels[MUG], labels[CHAIR]) == ("beaker", "chair")


def test_edits_survive_cleaning_moving_and_dataset_changes(
    workspace, mutable_dataset, render_options
):
    shutil.copy(mutable_dataset / MUG, mutable_dataset / "mug/train/ extra.off")
    render(mutable_dataset, **render_options)
    collection, inventory = open_collection(workspace), status()
    set_label(collection, MUG, "cup")
    assert status() == inventory
    path = collection.label_store.path
    path.write_text(path.read_text().replace(f"{CHAIR},chair", f"{CHAIR},seat"))  # in an editor
    render(mutable_dataset, **render_options, labels=path)
    clean(yes=True)

    shutil.copy(mutable_dataset / MUG, mutable_dataset / "mug/test/new.off")
    store = open_collection(workspace.rename("moved")).label_store
    store.refresh_from_dataset()
    expected = {s.id: (s.label, s.split, "") for s in open_dataset(mutable_dataset).shapes}
    expected |= {MUG: ("cup", "train", ""), CHAIR: ("seat", "test", "")}
    assert read_shapes(mutable_dataset, store.path) == expected
    assert store.read_entries()[MUG].original == "mug"

    shutil.copy(mutable_dataset / CHAIR, mutable_dataset / MUG)
    with pytest.raises(MvpipeError, match="has changed"):
        load_mesh_buffer(open_collection("moved"), MUG)


def test_recorded_command_gives_back_its_options():
    config = RunConfig("it's --here", size=64, align=True, head="a b.py:C", set={"k": "x=1"})
    options = parse_command(replace(config, workers=2).format_command())
    assert validate_config(RunConfig, options) == config


def test_options_are_recovered_without_rig_file(dataset):
    Path("rig.txt").write_text("1 0.3 0.5\n0 1 0.7\n")
    views = render(dataset / MUG, rig="rig.txt", size=16, up="y")
    Path("rig.txt").unlink()
    repeated = render(**recover_options(open_collection(None).artifact))
    assert (repeated.id, repeated.cached) == (views.id, True)


def test_similar_shapes_outside_library_are_ranked_without_reading_meshes(workspace):
    collection = open_collection(workspace)
    results = search_collection(collection, SearchQuery(id=MUG), Filters(split="test"), k=5)
    ids, descriptors = collection.table.ids, load_outputs(collection.model)["descriptors"]
    order = np.argsort(np.linalg.norm(descriptors - descriptors[ids.index(MUG)], axis=1))
    assert [result["id"] for result in results] == [ids[r] for r in order if "/test/" in ids[r]][:5]
    assert not (workspace / "geometry").exists()


def test_large_mesh_is_simplified_to_same_surface():
    sphere = trimesh.creation.icosphere(5)
    simplified = trimesh.Trimesh(*simplify_mesh(sphere.vertices, sphere.faces, 5000))
    assert 500 < len(simplified.faces) <= 5000
    np.testing.assert_allclose(simplified.volume, sphere.volume, rtol=0.03)
