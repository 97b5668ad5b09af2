import shutil
from types import SimpleNamespace

import pytest

from mvpipe.data import MvpipeError
from mvpipe.pipeline import clean, extract, render, status, verify


@pytest.fixture(scope="module")
def history(
    baseline,
    baseline_workspace,
    dataset,
    render_options,
    backbone,
    run_stage,
    tmp_path_factory,
):
    """Views and features of three versions of a dataset, and a model of the first version."""
    root = tmp_path_factory.mktemp("history")
    dataset = shutil.copytree(dataset, root / "shapes")
    workspace = shutil.copytree(baseline_workspace, root / "work")
    shutil.rmtree(workspace / "views")  # so that the new manifests refer to the copied dataset
    added_path, removed_path = dataset / "mug/train/extra.off", dataset / "mug/train/mug_01.off"
    view_ids, feature_ids = [], []

    def record_version():
        view_ids.append(run_stage(render, dataset, **render_options, workspace=workspace).id)
        feature_ids.append(run_stage(extract, backbone=backbone, workspace=workspace).id)

    record_version()
    added_path.write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n")
    record_version()
    added_path.unlink()
    removed_path.unlink()
    record_version()
    return SimpleNamespace(
        workspace=workspace,
        dataset=dataset,
        removed_path=removed_path,
        views=view_ids,
        features=feature_ids,
        model=baseline.model.id,
    )


@pytest.fixture
def history_workspace(history, tmp_path):
    """A copy of the workspace of `history` at ./mvpipe-work."""
    return shutil.copytree(history.workspace, tmp_path / "mvpipe-work")


def get_file_sizes(directory):
    return {
        path: path.stat().st_size
        for path in directory.rglob("*")
        if path.is_file() and path.suffix not in (".lock", ".memo")
    }


def get_artifact_ids():
    return {entry.id for entry in status()}


def get_notes():
    return {entry.id: entry.notes for entry in status()}


def test_status_tree_marks_latest_and_stale(history_workspace, history, baseline, run_cli):
    views, features = history.views, history.features
    stale = f"stale: views {views[2]} are newer"
    assert [(entry.depth, entry.id, entry.notes) for entry in status()] == [
        (0, views[0], [stale]),
        (1, features[0], [stale]),
        (2, history.model, ["latest", stale]),
        (0, views[1], [stale]),
        (1, features[1], [stale]),
        (0, views[2], ["latest"]),
        (1, features[2], ["latest"]),
    ]
    output = run_cli("status").stdout
    assert f"views {views[1]}  shapes, ring6, 32 px, 37 shapes, " in output
    assert f"\n    `-- models {history.model}  maxpool, seed 0, " in output
    assert f"mvpipe train --features {features[0]} --head maxpool --set epochs=2" in output
    assert run_cli("status", "--json").records[2]["metrics"] == baseline.model.metrics


def test_status_marks_damage_and_changed_head_code(
    history_workspace, history, damage_file, edit_manifest
):
    damage_file(history_workspace / "features" / history.features[0] / "manifest.json")
    with edit_manifest(history_workspace / "models" / history.model) as manifest:
        manifest["options"]["head_code"] = "another hash"
    notes = get_notes()
    (damage_note,) = notes[history.features[0]]
    assert damage_note.startswith("damaged")
    assert "stale: the head's code has changed" in notes[history.model]


def test_reverting_dataset_makes_older_views_current(
    history_workspace, history, dataset, render_options
):
    shutil.copy(dataset / "mug/train/mug_01.off", history.removed_path)
    try:
        assert render(history.dataset, **render_options).id == history.views[0]
    finally:
        history.removed_path.unlink()
    render(dataset / "mug/test", **render_options)  # another dataset becomes the latest
    notes = get_notes()
    assert notes[history.views[0]] == []
    assert notes[history.views[2]] == [f"stale: views {history.views[0]} are newer"]


def test_clean_lists_removals_and_requires_confirmation(history_workspace, history, run_cli):
    original_sizes = get_file_sizes(history_workspace)
    removals = clean()
    assert [removal.path.parts[-2:] for removal in removals[:2]] == [
        ("features", history.features[1]),
        ("views", history.views[1]),
    ]
    shard_kinds = sorted(removal.path.parents[1].name for removal in removals[2:])
    assert shard_kinds == ["features", "views"]
    for answer in ("n\n", ""):
        stderr = run_cli("clean", input=answer).stderr
        assert all(f"Would remove {removal.path} " in stderr for removal in removals)
        assert get_file_sizes(history_workspace) == original_sizes

    run_cli("clean", input="y\n")
    freed_bytes = sum(original_sizes.values()) - sum(get_file_sizes(history_workspace).values())
    assert freed_bytes == sum(removal.bytes for removal in removals)
    assert len(get_artifact_ids()) == 5
    assert verify().problems == []
    assert "nothing to remove" in run_cli("clean").stderr


def test_clean_keeps_model_and_ancestors_unless_model_is_named(history_workspace, history):
    clean(yes=True)
    assert {history.views[0], history.features[0], history.model} <= get_artifact_ids()
    with pytest.raises(MvpipeError, match=f"{history.model} .* {history.features[0]}"):
        clean(history.features[0], yes=True)
    clean(history.model[:7], yes=True)
    assert get_artifact_ids() == {history.views[2], history.features[2]}
    assert verify().problems == []


def test_clean_keeps_user_files(history_workspace, history):
    names = [
        "notes.txt",
        "models/custom/weights.pt",
        "checkpoints/best.pt",
        "rows/views/custom/0123.h5",
        "views/.custom.partial",
        f"features/{history.features[1]}/results.csv",
    ]
    user_paths = [history_workspace / name for name in names]
    for path in user_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user data")
    with pytest.raises(MvpipeError, match=r"No .*'best'"):
        clean("best", yes=True)
    clean(history.model, yes=True)
    assert all(path.exists() for path in user_paths)
    assert get_artifact_ids() == {*history.views[1:], *history.features[1:]}


def test_cleaning_every_id_empties_workspace(history_workspace):
    for _ in range(2):  # after the first pass, reusable feature rows are listed as unfinished
        clean(sorted(get_artifact_ids()), yes=True)
    assert status() == []
    remaining = [path for path in get_file_sizes(history_workspace) if path.parent.name != "latest"]
    assert [path.name for path in remaining] == ["mvpipe-workspace.json"]


@pytest.mark.parametrize("file_name", ["shapes.json", "manifest.json"])
@pytest.mark.parametrize("version", [0, 1, 2])
@pytest.mark.parametrize("kind", ["views", "features"])
def test_clean_keeps_rows_of_damaged_artifact(
    history_workspace, history, damage_file, kind, version, file_name
):
    path = history_workspace / kind / getattr(history, kind)[version] / file_name
    original = path.read_bytes()
    damage_file(path)
    clean(yes=True)
    if path.exists():
        path.write_bytes(original)
    expected_ids = {history.model, history.features[0], history.views[0], history.views[2]}
    assert expected_ids <= get_artifact_ids()
    assert verify().problems == []


def test_clean_keeps_possible_ancestors_of_damaged_model(history_workspace, history, damage_file):
    damage_file(history_workspace / "models" / history.model / "manifest.json")
    assert clean() == []
    assert "weights" not in {removal.path.parent.name for removal in clean(history.features)}
    clean(history.model, yes=True)
    assert get_artifact_ids() == {history.views[2], history.features[2]}


def test_clean_removes_damaged_shard_that_no_stage_rebuilds(workspace, damage_file):
    damage_file(shard := min(workspace.glob("rows/features/*/*.h5")))
    assert [(removal.path, removal.reason) for removal in clean(yes=True)] == [(shard, "damaged")]
    assert verify().problems == []


def test_clean_fails_while_stage_is_running(history_workspace, start_command, faults, dataset):
    faults.add_rule(r"\.off$", "block", process_kind="command")
    command = start_command("render", dataset / "mug/test")
    command.wait_until(faults.get_blocked_processes)
    original_sizes = get_file_sizes(history_workspace)
    with pytest.raises(MvpipeError, match="is running"):
        clean(yes=True)
    assert get_file_sizes(history_workspace) == original_sizes
    command.kill()
    assert len(clean(yes=True)) == 4
