"""The command-line interface that scripts depend on."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import h5py
import numpy as np
import pytest

from mvpipe import pipeline
from mvpipe.data import open_views
from mvpipe.pipeline.cli import main

ROOT = Path(__file__).resolve().parents[2]
COMMANDS = main.list_commands(click.Context(main))
JSON_KEYS = {"stage", "id", "path", "cached", "digest", "shapes", "computed", "failed", "seconds"}
# The Python functions that are not named after their command.
FUNCTION_NAMES = {
    "audit": "audit_labels",
    "compare": "compare_meshes",
    "serve": "serve_workspace",
    "suggest": "suggest_shapes",
}


def parse_arguments(arguments):
    """Return the parameters of a command line, without running the command."""
    name, *remaining = arguments
    with main.make_context("mvpipe", list(arguments)) as context:
        return main.get_command(context, name).make_context(name, remaining, context).params


def test_separate_stage_commands_match_run(
    run_cli, dataset, backbone, baseline, render_arguments, train_arguments
):
    commands = [
        ("render", dataset, *render_arguments),
        ("extract", "--backbone", backbone),
        ("train", *train_arguments),
    ]
    results = [run_cli(*command, "--workers", 1, "--json").records[0] for command in commands]
    assert [result["stage"] for result in results] == ["render", "extract", "train"]
    assert [result["digest"] for result in results] == [result.digest for result in baseline]
    for result in results:
        assert result.keys() >= JSON_KEYS | {"metrics", "validation"}
        assert (result["cached"], result["shapes"], result["computed"]) == (False, 36, 36)
    assert results[2]["metrics"].keys() == {"accuracy", "class_accuracy", "map"}
    assert results[2]["metrics"]["accuracy"] > 0.6

    views = open_views(results[0]["path"])
    assert views["mug/test/mug_12.off"].shape == (6, 32, 32)
    with h5py.File(Path(results[1]["path"], "features.h5")) as file:
        assert file["features"].shape[:2] == (36, 6)
        assert list(file["ids"].asstr()) == list(views)
        assert set(file["labels"].asstr()) == {"chair", "flange", "mug"}
        assert list(file["splits"].asstr()).count("test") == 9
        np.testing.assert_allclose(np.linalg.norm(file["cameras"], axis=1), 1)

    arguments = [*render_arguments, "--backbone", backbone, *train_arguments]
    repeated = run_cli("run", dataset, *arguments, "--json").records
    assert [result["id"] for result in repeated] == [result["id"] for result in results]
    assert all(result["cached"] for result in repeated)


def test_cached_run_imports_no_heavy_library(workspace, dataset, run_options):
    program = f"""
import sys
from mvpipe.pipeline import run, status
assert all(result.cached for result in run({str(dataset)!r}, **{run_options!r}, device="cpu"))
status()
print(*sorted({{"torch", "distributed", "numba", "trimesh", "openvino"}} & sys.modules.keys()))
"""
    pipeline.run(dataset, **run_options, device="cpu")
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "\n"), process.stderr


def test_train_fails_if_views_are_newer_than_features(
    run_cli, workspace, dataset, baseline, train_arguments
):
    run_cli("render", dataset, "--size", 16)
    message = run_cli("train", *train_arguments, exit_code=1).stderr
    assert "mvpipe extract" in message
    assert f"--features {baseline.features.id}" in message
    id_prefix = baseline.features.id[:5]
    (result,) = run_cli("train", *train_arguments, "--features", id_prefix, "--json").records
    assert result["cached"]


def test_invalid_mesh_is_reported_and_others_are_rendered(
    run_cli, workspace, mutable_dataset, render_arguments
):
    (mutable_dataset / "mug/test/truncated.off").write_text("OFF\n3 1 0\n0 0 0\n")
    command = ["render", mutable_dataset, *render_arguments, "--json"]
    (result,) = run_cli(*command).records
    assert [failure["id"] for failure in result["failed"]] == ["mug/test/truncated.off"]
    assert (result["shapes"], result["missing_test"]) == (36, 1)
    assert run_cli(*command, "--strict", exit_code=1).records[0]["failed"]


@pytest.mark.parametrize(
    ("command", "exit_code", "expected_pattern"),
    [
        ("rendr demo", 2, "Did you mean 'render'"),
        ("render demo --sise 3", 2, "--size"),
        ("render demo --framing tigth", 1, "Did you mean 'tight'"),
        ("render demo --size 0", 1, r"size.*\b8\b"),
        ("render demo --size 5000", 1, r"size.*\b1,?024\b"),
        ("render demo --workers 0", 1, "--workers"),
        ("render missing_directory", 1, "missing_directory"),
        ("run demo --preset fats", 1, "Did you mean 'fast'"),
        ("train --head hrg", 1, "Did you mean 'hrge'"),
        ("train --set epochs", 2, "KEY=VALUE"),
        ("train --features 0123456", 1, "mvpipe status"),
        ("extract --precision int4", 1, "Did you mean 'int8'"),
        ("extract --backbone missing.pt", 1, "does not exist"),
        ("extract --workspace missing_directory", 1, "mvpipe render"),
        ("predict --json --csv", 2, "--json.*--csv|--csv.*--json|not both"),
        ("export model", 2, "--to"),
        ("download modelnet41", 1, "ModelNet40"),
    ],
)
def test_invalid_arguments_are_reported(run_cli, workspace, command, exit_code, expected_pattern):
    result = run_cli(*command.split(), exit_code=exit_code)
    assert re.search(expected_pattern, result.stderr), result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_help_examples_parse(run_cli, command):
    function_name = FUNCTION_NAMES.get(command, command)
    assert getattr(pipeline, function_name).__name__ == function_name
    examples = re.findall(r"(?m)^ +mvpipe (.*)", run_cli(command, "--help").stdout)
    assert examples
    for example in examples:
        assert parse_arguments(shlex.split(example))


def test_documented_commands_parse():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages).replace("\\\n", "")
    lines = re.findall(r"(?m)^(?:    )?(?:\$ )?mvpipe ([a-z]+(?: [^|>\n]*)?)(?:[|>].*)?$", text)
    command_lines = [line for line in lines if line.split()[0] in COMMANDS]
    assert len(command_lines) > 20
    for line in command_lines:
        assert parse_arguments(shlex.split(line, comments=True)), line


def test_command_reference_lists_every_option(run_cli):
    page = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    for command in COMMANDS:
        flags = re.findall(r"(?m)^  (--[a-z-]+)", run_cli(command, "--help").stdout)
        assert [flag for flag in flags if f"`{flag}" not in page] == []
