"""A damaged file is detected, and is then rebuilt or named in an error."""

import re
import shutil

import pytest

from mvpipe.data import MvpipeError, open_views
from mvpipe.data.store.artifact import DamagedError
from mvpipe.pipeline import clean, extract, load_model, render, run, status, train, verify
from mvpipe.pipeline.results import IncompleteError

DAMAGE_MODES = ("flip", "truncate", "delete")


@pytest.mark.parametrize("mode", DAMAGE_MODES)
def test_verify_names_any_damaged_file(workspace, damage_file, mode):
    paths = [
        path
        for name in ("views", "features", "models", "weights", "rows")
        for path in (workspace / name).rglob("*.*")
        if path.suffix != ".memo"
    ]
    assert len(paths) > 15
    for path in paths:
        is_deleted_shard = mode == "delete" and path.parents[2].name == "rows"
        if is_deleted_shard and path.parents[1].name == "features":
            continue  # features.h5 holds a copy of its rows
        original = path.read_bytes()
        damage_file(path, mode)
        with pytest.raises(IncompleteError) as error:
            verify()
        expected_path = path.parent if is_deleted_shard or path.name == "backbone.json" else path
        assert str(expected_path) in "\n".join(error.value.result.problems)
        path.write_bytes(original)
    assert verify().problems == []


def test_verify_prints_problems_and_exits_with_1(workspace, run_cli, damage_file):
    assert re.search(r"3 artifacts and \d+ shards: 0 problems", run_cli("verify").stdout)
    damage_file(path := next(workspace.glob("features/*/features.h5")))
    (result,) = run_cli("verify", "--json", exit_code=1).records
    (problem,) = result["problems"]
    assert f"{path} is damaged" in problem and "mvpipe extract" in problem


def test_rerun_rebuilds_damaged_files(
    workspace, baseline, dataset, run_options, damage_file, capsys
):
    scenarios = [
        {"rows/views/*/*.h5": "flip", "features/*/features.h5": "truncate"},
        {"rows/views/*/*.h5": "delete", "views/*/shapes.json": "flip", "weights/*/*.s*": "flip"},
        {"rows/features/*/*.h5": "truncate", "features/*/manifest.json": "delete"},
        {"models/*/head.safetensors": "flip", "views/*/manifest.json": "truncate"},
        {"memos/*": "flip", "latest/models.json": "truncate", "features/*/outputs.*": "delete"},
    ]
    for scenario in scenarios:
        for pattern, mode in scenario.items():
            damage_file(min(workspace.glob(pattern)), mode)
        results = run(dataset, **run_options)
        assert [result.digest for result in results] == [result.digest for result in baseline]
        assert results[0].computed + results[1].computed < 36
        assert verify().problems == []
    stderr = capsys.readouterr().err
    assert re.search(r"render: \w+\.h5 is damaged.* \d+ of 36 shapes", stderr)
    assert re.search(r"train: .*missing or damaged", stderr)


@pytest.mark.parametrize("mode", DAMAGE_MODES)
def test_extract_rejects_damaged_views(workspace, backbone, damage_file, mode):
    shutil.rmtree(workspace / "features")
    damage_file(shard := min(workspace.glob("rows/views/*/*.h5")), mode)
    expected_path = shard.parent if mode == "delete" else shard
    with pytest.raises(DamagedError, match=f"{expected_path}.*`mvpipe render "):
        extract(backbone=backbone)


def test_train_rejects_damaged_features(workspace, baseline, train_options, damage_file):
    path = next(workspace.glob("features/*/features.h5"))
    for mode in DAMAGE_MODES:
        damage_file(path, mode)
        with pytest.raises(DamagedError, match=f"{path} is (damaged|missing)"):
            train(**train_options, seed=1)
    assert [directory.name for directory in workspace.glob("models/*")] == [baseline.model.id]


def test_classify_rejects_damaged_model(workspace, dataset, damage_file):
    damage_file(next(workspace.glob("models/*/head.safetensors")))
    with pytest.raises(MvpipeError, match="damaged") as error:
        load_model().classify(dataset / "mug/test/mug_10.off")
    assert "head.safetensors" in str(error.value)


def test_newer_format_is_rejected(workspace, dataset, render_options):
    manifest_path = next(workspace.glob("views/*/manifest.json"))
    commands = [status, verify, lambda: clean(yes=True), lambda: render(dataset, **render_options)]
    for path in (manifest_path, workspace / "mvpipe-workspace.json"):
        path.write_text(re.sub(r'"format": \d+', '"format": 99', path.read_text()))
        original_paths = sorted(workspace.glob("*/*/*"))
        for command in commands:
            with pytest.raises(MvpipeError, match=r"format 99.*newer.*Upgrade mvpipe"):
                command()
        assert sorted(workspace.glob("*/*/*")) == original_paths
    with pytest.raises(MvpipeError, match="format 99"):
        open_views(manifest_path.parent)
