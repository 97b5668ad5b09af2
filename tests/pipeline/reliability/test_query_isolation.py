"""`predict`, `search` and `Model` read and render meshes in subprocesses."""

import shutil
import signal
from pathlib import Path

import psutil
import pytest

from mvpipe.data import MeshError
from mvpipe.pipeline import load_model, predict, search


@pytest.fixture
def copy_mesh(dataset):
    return lambda name: shutil.copy(dataset / "chair/test/chair_10.off", name)


@pytest.mark.parametrize("command", [predict, search])
def test_faulty_meshes_fail_alone(workspace, faults, copy_mesh, command):
    expected = {"block": "took more than 3 s", "crash": "crashed", "memory_error": "more memory"}
    for action in expected:
        faults.add_rule(f"open .*{copy_mesh(f'{action}.off')}", action)
    results = command([*(f"{action}.off" for action in expected), copy_mesh("ok.off")], timeout=3)
    for result, (action, message) in zip(results, expected.items(), strict=False):
        assert result.error.startswith(f"{action}.off ") and message in result.error
    assert results[-1].error is None


def test_blocked_mesh_delays_no_other_and_ctrl_c_leaves_no_process(
    workspace, faults, copy_mesh, dataset, start_command
):
    for name in ("first.off", "last.off"):
        faults.add_rule(f"open .*{copy_mesh(name)}", "block")
    process = start_command("predict", "first.off", dataset, dataset, "last.off")
    process.wait_until(lambda: len(faults.get_blocked_processes()) == 2)
    process.stop_with_signal(signal.SIGINT)


def test_model_reuses_its_subprocess_until_dropped(
    workspace, copy_mesh, monkeypatch, fresh_subprocesses
):
    load_model().classify(copy_mesh("chair.off"))  # the first use may start other processes
    earlier_children = set(psutil.Process().children())
    model = load_model()
    expected = model.classify(copy_mesh("chair.off"))
    (child,) = set(psutil.Process().children()) - earlier_children
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert model.classify("../chair.off").top == expected.top
    with pytest.raises(MeshError, match=r"^chair\.off does not exist"):
        model.classify("chair.off")
    assert set(psutil.Process().children()) - earlier_children == {child}
    del model
    assert not child.is_running()
