"""Every run produces the same bytes, at any workspace path, and `verify` detects a difference."""

import json
import shutil

import h5py
import numpy as np
import pytest

from mvpipe.data import MvpipeError, open_views
from mvpipe.pipeline import evaluate, render, run, status, verify
from mvpipe.pipeline.results import IncompleteError


def test_concurrent_runs_agree_for_any_worker_count(
    start_command, faults, baseline, dataset, backbone, render_arguments, train_arguments
):
    arguments = [dataset, *render_arguments, "--backbone", backbone, *train_arguments]
    faults.add_rule(r"chair_01\.off", "block")
    commands = [start_command("run", *arguments, "--workers", count) for count in (1, 3)]
    # Both commands are now rendering the same shape.
    commands[0].wait_until(lambda: len(faults.get_blocked_processes()) == 2)
    faults.clear_rules()
    for command in commands:
        actual = [(record["id"], record["digest"]) for record in command.wait_for_exit()]
        assert actual == [(result.id, result.digest) for result in baseline]
    path = next(entry.path for entry in status() if entry.kind == "models") / "head.safetensors"
    assert path.read_bytes() == (baseline.model.path / path.name).read_bytes()
    assert verify().problems == []


def test_workspace_is_relocatable(
    workspace, baseline, baseline_workspace, mutable_dataset, run_options, tmp_path
):
    moved = workspace.rename(tmp_path / "moved workspace")
    results = run(mutable_dataset, **run_options, workspace=moved)
    assert [result.id for result in results] == [result.id for result in baseline]
    assert all(result.cached and result.path.is_relative_to(moved) for result in results)
    views, expected_views = open_views(results[0].path), open_views(baseline.views.path)
    assert all(entry.shard.is_relative_to(moved) for entry in views.entries.values())
    assert all(np.array_equal(views[id], expected_views[id]) for id in expected_views)
    assert evaluate(workspace=moved).metrics["map"] == baseline.model.metrics["map"]
    assert verify(workspace=moved).problems == []

    files = [path for path in moved.rglob("*") if path.is_file()]
    assert not [path for path in files if bytes(baseline_workspace) in path.read_bytes()]


def corrupt_views(directory):
    path = directory / "shapes.json"
    table = json.loads(path.read_bytes())
    path.write_text(json.dumps(table | {"checksums": table["checksums"][::-1]}))


def corrupt_features(directory):
    with h5py.File(directory / "features.h5", "r+") as file:
        file["features"][0, 0, 0] += 1


def corrupt_model(directory):
    (directory / "head.json").write_text((directory / "head.json").read_text() + " ")


def test_recompute_detects_wrong_result_with_valid_checksums(workspace, baseline, edit_manifest):
    first_id = "chair/test/chair_10.off"
    for result, corrupt_artifact, expected_name, expected_summary in [
        (baseline.model, corrupt_model, "head.json", "Recomputed"),
        (baseline.features, corrupt_features, first_id, "Recomputed 16 shapes"),
        (baseline.views, corrupt_views, first_id, "Recomputed 16 shapes"),
    ]:
        verification = verify(recompute=result.id[:8])
        assert verification.problems == []
        assert verification.checked.startswith(expected_summary)
        directory = workspace / result.path.parent.name / result.id
        with edit_manifest(directory):
            corrupt_artifact(directory)
        with pytest.raises(IncompleteError) as error:
            verify(recompute=result.id)
        assert error.value.result.problems[0].startswith(f"{expected_name} differs")
    assert not list(workspace.glob(".*"))


def test_recompute_locates_dataset_and_labels_from_any_directory(
    mutable_dataset, tmp_path, monkeypatch, capsys
):
    mugs, workspace = mutable_dataset / "mug/test", tmp_path / "mvpipe-work"
    rows = "".join(f"{path.name},a,b\n" for path in mugs.iterdir())
    (mugs / "labels.csv").write_text(f"item,first,second\n{rows}")
    views = render(mugs.relative_to(tmp_path), size=16, path_column="item", label_column="second")
    monkeypatch.chdir(mutable_dataset)
    shutil.copy(mugs / "mug_11.off", mugs / "mug_10.off")
    assert verify(recompute=views.id, workspace=workspace).checked.startswith("Recomputed 2 shapes")
    assert "mug_10.off has changed" in capsys.readouterr().err
    shutil.rmtree(mugs)
    with pytest.raises(MvpipeError, match=f"{views.id} .*dataset"):
        verify(recompute=views.id, workspace=workspace)
