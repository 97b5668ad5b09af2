import csv
import io
import subprocess
import sys
from pathlib import Path

import pytest

from mvpipe.data import MvpipeError
from mvpipe.data.datasets import LabelFile, open_dataset
from mvpipe.data.store.workspace import Workspace
from mvpipe.pipeline import audit_labels, render, suggest_shapes

BOLTS = {"M6.stl", "M6 copy.obj"}


def write_labels(labels):
    rows = [f"{id},{label}" for id, label in labels.items()]
    Path("labels.csv").write_text("\n".join(["path,label", *rows]))
    return "labels.csv"


def test_each_part_is_suggested_once_and_labelled_parts_are_not(parts_workspace):
    def suggest_ids(labels):
        return [s.id for s in suggest_shapes(labels=labels, workspace=parts_workspace)]

    ids = suggest_ids(None)
    assert len(BOLTS.intersection(ids)) == 1 and "chair.glb" in ids
    assert suggest_ids(write_labels({})) == ids
    remaining = suggest_ids(write_labels({"M6.stl": "bolt", "chair.glb": "chair"}))
    assert set(remaining) == set(ids) - BOLTS - {"chair.glb"}


def test_completed_suggestions_are_a_label_file(run_cli, parts_workspace):
    header, *lines = run_cli("suggest", "--csv", "--workspace", parts_workspace).stdout.splitlines()
    assert header == "id,guess,reason" and any(line.startswith("'=1+1") for line in lines)
    Path("labels.csv").write_text("\n".join([f"{header},label", *(f"{s},part" for s in lines)]))
    result = run_cli("suggest", "--labels", "labels.csv", "--workspace", parts_workspace)
    assert result.stdout == "" and "Every shape has a label" in result.stderr


def test_label_file_replaces_stored_labels(run_cli, baseline_workspace, dataset):
    assert suggest_shapes(workspace=baseline_workspace) == []
    labels = {shape.id: shape.label for shape in open_dataset(dataset).shapes}
    unlabelled = labels.popitem()[0]
    labels["chair/train/chair_01.off"] = "flange"
    options = ["--labels", write_labels(labels), "--workspace", baseline_workspace]
    assert [row["id"] for row in run_cli("suggest", "--json", *options).records] == [unlabelled]
    (row,) = csv.DictReader(io.StringIO(run_cli("audit", "-k", 1, "--csv", *options).stdout))
    assert (row["id"], row["suggested_label"]) == ("chair/train/chair_01.off", "chair")


def test_copies_with_different_labels_are_doubtful(parts_workspace):
    labels = {"M6.stl": "bolt", "M6 copy.obj": "chair", "M6 long.stl": "bolt", "chair.glb": "chair"}
    results = audit_labels(labels=write_labels(labels), workspace=parts_workspace)
    (result,) = [result for result in results if result.id in BOLTS]
    assert (result.id, result.suggested_label) == ("M6 copy.obj", "bolt")
    assert "same shape" in result.reason


def test_missing_labels_are_explained(run_cli, parts_workspace):
    assert "two different labels" in run_cli("audit", "--workspace", parts_workspace).stderr
    with pytest.raises(MvpipeError, match=r"Cannot read absent\.csv"):
        audit_labels(labels="absent.csv", workspace=parts_workspace)
    with pytest.raises(MvpipeError, match=r"No row of labels\.csv matches"):
        suggest_shapes(labels=write_labels({"absent.stl": "a"}), workspace=parts_workspace)


def test_torch_is_not_imported(baseline_workspace):
    script = """
import sys
from mvpipe.pipeline import audit_labels, suggest_shapes
suggest_shapes(workspace=sys.argv[1]), audit_labels(workspace=sys.argv[1])
assert not {"torch", "dask"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, baseline_workspace], check=True)


def test_label_level_is_stored_only_if_given(workspace, mutable_dataset, render_options, baseline):
    assert "level" not in Workspace.open(workspace).find_artifact(None, "views").metadata.labels
    assert render(mutable_dataset, **render_options, label_level=1).id == baseline.views.id
    for label, family in {"chair": "furniture", "mug": "round", "flange": "round"}.items():
        (mutable_dataset / family).mkdir(exist_ok=True)
        (mutable_dataset / label).rename(mutable_dataset / family / label)
    result = render(mutable_dataset, **render_options, label_level=1)
    views = Workspace.open(workspace).find_artifact(result.id, "views")
    assert set(views.table.labels) == {"furniture", "round"}
    reopened = open_dataset(mutable_dataset, labels=LabelFile(**views.metadata.labels))
    assert [shape.label for shape in reopened.shapes] == views.table.labels
