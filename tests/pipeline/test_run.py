"""`run`, user presets, `grid` and `finetune`."""

import csv
import re
import shlex
import shutil
import statistics
from pathlib import Path

import pytest

from mvpipe.data import MvpipeError
from mvpipe.pipeline import extract, finetune, run, status, train

PAPERS_GUIDE = Path(__file__).resolve().parents[2] / "docs/guides/papers.md"


def test_options_override_user_preset(run_cli, workspace, dataset, backbone, baseline):
    text = 'size = 64\r\nrig = "ring6"\r\nend-to-end = true\r\nhead = "maxpool"\r\n[set]\r\n'
    Path("custom.toml").write_text(f"{text}epochs = 9\r\nmin_steps = 40\r\n", encoding="utf-8-sig")
    overrides = "--size", 32, "--no-end-to-end", "--backbone", backbone, "--set", "epochs=2"
    results = run_cli("run", dataset, "--preset", "custom.toml", *overrides, "--json").records
    assert [result["id"] for result in results] == [result.id for result in baseline]


@pytest.mark.parametrize(
    ("text", "expected_pattern"),
    [
        ("sise = 3", "Did you mean 'size'"),
        ('size = "big"', "size.*(integer|whole number)"),
        ("set = 3", "set.*(table|dictionary)"),
        ("rig = ring6", "line 1"),
        ("[set.hrg]\nwidth = 3", "Did you mean 'hrge'"),
    ],
)
def test_invalid_preset_is_reported(run_cli, dataset, text, expected_pattern):
    Path("custom.toml").write_text(text)
    message = run_cli("run", dataset, "--preset", "custom.toml", exit_code=1).stderr
    assert re.search(expected_pattern, message), message


def test_head_incompatible_with_rig_fails_before_any_stage_finishes(dataset, run_options):
    options = run_options | {"rig": "dodecahedron", "head": "hrge", "set": {"graph": "ring"}}
    with pytest.raises(MvpipeError, match="ring"):
        run(dataset, **options)
    assert not Path("mvpipe-work/views").exists()


def test_unlabelled_dataset_stops_after_extract(workspace, dataset, run_options, capsys):
    results = run(shutil.copytree(dataset / "mug/train", "unlabelled"), **run_options)
    assert [result.stage for result in results] == ["render", "extract"]
    assert [result.computed for result in results] == [0, 0]
    assert "--labels" in capsys.readouterr().err
    with pytest.raises(MvpipeError, match="no labels"):
        train()


def test_grid_ranks_by_mean_validation_accuracy(run_cli, workspace):
    settings = ["min_steps=10", "sigma=0", "sigma=5", "patterns=8", "epochs=2"]
    command = ["grid", "--head", "maxpool,3dviewgraph", "--seeds", 2]
    command += [f"--set={setting}" for setting in settings]
    rows = run_cli(*command, "--json").records
    combinations = sorted((row["head"], row["settings"].get("sigma")) for row in rows)
    assert combinations == [("3dviewgraph", "0"), ("3dviewgraph", "5"), ("maxpool", None)]
    means = [row["validation"]["accuracy"] for row in rows]
    assert means == sorted(means, reverse=True)
    for row in rows:
        models = [train(head=row["head"], set=row["settings"], seed=seed) for seed in range(2)]
        assert [model.id for model in models] == row["models"]
        assert all(model.cached for model in models)
        accuracies = [model.validation["accuracy"] for model in models]
        assert row["validation"]["accuracy"] == pytest.approx(statistics.mean(accuracies))
        assert row["spread"]["accuracy"] == pytest.approx(statistics.stdev(accuracies))
    csv_rows = csv.DictReader(run_cli(*command, "--csv").stdout.splitlines())
    assert [row["head"] for row in csv_rows] == [row["head"] for row in rows]
    assert run_cli(*command, "--markdown").stdout.startswith("| head | settings |")
    assert "sigma" in run_cli("grid", "--set", "sigmaa=1", exit_code=1).stderr


def test_finetuned_backbone_changes_features(workspace, backbone, baseline):
    finetuned = finetune(backbone=backbone, freeze=2, set={"epochs": 2, "min_steps": 30})
    assert finetuned.metrics["accuracy"] > 0.5
    features = extract(backbone=finetuned.id[:6])
    assert features.digest != baseline.features.digest
    assert "fine-tuned" in features.lineage


def test_papers_guide_commands_run(run_cli, workspace, dataset, backbone):
    """Run the guide's commands, overriding only the dataset and the sizes."""
    script = re.search(r"```sh\n(.*?)```", PAPERS_GUIDE.read_text(encoding="utf-8"), re.DOTALL)[1]
    overrides = {
        "run": f"--size 32 --backbone {shlex.quote(backbone)} --set epochs=1 --set batch_size=16 "
        "--set finetune.epochs=1 --set finetune.min_steps=0 --set width=16 "
        "--set hrge.relation_width=8",
        "grid": "--seeds 1 --set epochs=1 --set min_steps=0 --set patterns=8",
    }
    stages = []
    for line in re.sub(r"ModelNet[14]0", lambda _: shlex.quote(str(dataset)), script).splitlines():
        _, *arguments = shlex.split(line, comments=True)
        results = run_cli(*arguments, *shlex.split(overrides.get(arguments[0], "")), "--json")
        stages += [result["stage"] for result in results.records if "stage" in result]
    viewgraph_stages = ["render", "finetune", "extract", "train"]
    hrge_stages = ["render", "finetune", "train"]
    assert stages == [*viewgraph_stages, "evaluate", *hrge_stages]
    assert "end to end" in status()[-1].summary
