"""A failing mesh or training affects nothing else, and a transient failure is not cached."""

import re
import shutil

import psutil
import pytest

from mvpipe.data import MvpipeError
from mvpipe.pipeline import extract, render, status, train
from mvpipe.pipeline.results import IncompleteError


def test_transient_mesh_failures_are_isolated_and_retried(
    faults, baseline, dataset, render_options, fresh_subprocesses
):
    cases = {
        "chair_02": ("crash", r"crashed.*twice.*-11"),
        "chair_05": ("block", "more than 3 s"),
        "flange_03": ("io_error", "Input/output error"),
        "mug_01": ("memory_error", "memory"),
    }
    for name, (action, _) in cases.items():
        faults.add_rule(rf"{name}\.off$", action)
    original_children = set(psutil.Process().children())
    with pytest.raises(IncompleteError, match="4 shapes failed") as error:
        render(dataset, **render_options, timeout=3, strict=True, workers=1)
    result = error.value.result
    assert (result.shapes, result.computed) == (32, 32)
    for failure, (name, (_, pattern)) in zip(result.failed, cases.items(), strict=True):
        assert failure["id"].endswith(f"{name}.off")
        assert re.match(f"{failure['id']} .*{pattern}", failure["error"]), failure
    assert set(psutil.Process().children()) <= original_children

    faults.clear_rules()
    result = render(dataset, **render_options, workers=1)
    assert (result.computed, result.failed, result.digest) == (4, [], baseline.views.digest)


def test_invalid_mesh_is_cached_and_reported_under_current_name(
    workspace, mutable_dataset, render_options, capsys
):
    path = mutable_dataset / "mug/test/original.off"
    path.write_text("OFF\n3 1 0\n0 0 0\n")
    first = render(mutable_dataset, **render_options)
    assert [failure["id"] for failure in first.failed] == ["mug/test/original.off"]
    assert first.missing_test == 1
    assert "1 of 37 shapes" in capsys.readouterr().err
    path.rename(path.with_name("renamed.off"))
    (failure,) = render(mutable_dataset, **render_options).failed
    assert failure["error"] == first.failed[0]["error"].replace("original", "renamed")
    assert "1 of 37 shapes" not in capsys.readouterr().err


def test_mesh_modified_during_rendering_is_not_stored(start_command, faults, dataset, tmp_path):
    mugs = shutil.copytree(dataset / "mug/test", tmp_path / "mugs")
    faults.add_rule(r"mug_11\.off$", "block")
    command = start_command("render", mugs, "--size", 16)
    command.wait_until(faults.get_blocked_processes)
    shutil.copy(dataset / "chair/test/chair_10.off", mugs / "mug_11.off")
    faults.clear_rules()
    (result,) = command.wait_for_exit()
    assert result["computed"] == 2
    assert "changed" in result["failed"][0]["error"]


def test_repeatedly_crashing_task_is_named(faults, workspace, backbone):
    for name in ("features", "rows/features"):
        shutil.rmtree(workspace / name)
    faults.add_rule(r"rename .*/rows/features/.*\.h5$", "crash")
    with pytest.raises(MvpipeError, match=r"task \S.* crashed its process twice"):
        extract(backbone=backbone, workers=1)


def test_diverged_training_stores_no_model(workspace, baseline, train_options):
    settings = train_options["set"] | {"optimiser": "sgd", "learning_rate": 1e30}
    with pytest.raises(MvpipeError, match="diverged"):
        train(**train_options | {"set": settings})
    entries = [entry for entry in status() if entry.kind not in ("views", "features")]
    assert [(entry.id, entry.notes) for entry in entries] == [(baseline.model.id, ["latest"])]
