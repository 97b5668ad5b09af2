"""After a signal or a full disk, the same command resumes and produces the same digest."""

import os
import resource
import shutil
import signal

import pytest

from mvpipe.data.store.shards import read_records
from mvpipe.pipeline import clean, extract, finetune, render, status, verify

SHARD_RENAME_PATTERN = r"rename .*/rows/.*\.h5$"
CHECKPOINT_PATTERN = r"checkpoint\.safetensors$"


def count_stored_rows(workspace, kind):
    return sum(len(read_records(shard)) for shard in workspace.glob(f"rows/{kind}/*/[!.]*.h5"))


def remove_directories(root, *names):
    for name in names:
        shutil.rmtree(root / name)


def make_file_size_limiter(byte_count):
    """Return a `preexec_fn` that simulates a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, byte_count))


def test_render_resumes(
    start_command,
    faults,
    baseline,
    dataset,
    render_options,
    render_arguments,
    tmp_path,
):
    row_count = 0
    # The command process writes the shards. Stop it while it writes one, then between two shapes.
    for signal_number, pattern, skip_count, process_kind in [
        (signal.SIGKILL, SHARD_RENAME_PATTERN, 1, "command"),
        (signal.SIGTERM, r"\.off$", 11, "subprocess"),
        (signal.SIGINT, r"\.off$", 5, "subprocess"),
    ]:
        faults.add_rule(pattern, "block", skip_count=skip_count, process_kind=process_kind)
        command = start_command("render", dataset, *render_arguments, "--workers", 1)
        command.wait_until(faults.get_blocked_processes)
        assert command.get_children()
        command.stop_with_signal(signal_number)
        faults.clear_rules()
        assert row_count < (row_count := count_stored_rows(tmp_path / "mvpipe-work", "views")) < 36
    assert command.stderr.splitlines()[-1].startswith("Stopped.")
    ((note,),) = [entry.notes for entry in status()]
    assert note.startswith("unfinished")
    (removal,) = clean(yes=True)
    assert "killed" in removal.reason

    result = render(dataset, **render_options, workers=1)
    assert (result.computed, result.digest) == (36 - row_count, baseline.views.digest)


def test_extract_resumes(start_command, faults, workspace, baseline, backbone):
    remove_directories(workspace, "features", "rows/features")
    row_count = 0
    for signal_number in (signal.SIGKILL, signal.SIGINT):
        faults.add_rule(SHARD_RENAME_PATTERN, "block", skip_count=1)
        command = start_command("extract", "--backbone", backbone, "--workers", 1)
        command.wait_until(faults.get_blocked_processes)
        command.stop_with_signal(signal_number)
        faults.clear_rules()
        assert row_count < (row_count := count_stored_rows(workspace, "features")) < 36
    result = extract(backbone=backbone, workers=1)
    assert (result.computed, result.digest) == (36 - row_count, baseline.features.digest)


@pytest.mark.parametrize(
    "pattern", [r"\.partial/features\.h5$", r"work/features/\w+$", r"rename .*latest/"]
)
def test_publishing_artifact_is_atomic(
    start_command, faults, workspace, baseline, backbone, pattern
):
    remove_directories(workspace, "features", "latest")
    faults.add_rule(pattern, "block", process_kind="command")
    command = start_command("extract", "--views", baseline.views.id, "--backbone", backbone)
    command.wait_until(faults.get_blocked_processes)
    command.stop_with_signal(signal.SIGKILL)
    assert verify().problems == []
    result = extract(views=baseline.views.id, backbone=backbone)
    assert (result.computed, result.digest) == (0, baseline.features.digest)
    (removal,) = clean()
    assert "killed" in removal.reason


def test_finetune_resumes_from_last_epoch(start_command, faults, workspace, backbone, capsys):
    settings = {"epochs": 3, "min_steps": 0}
    arguments = [f"--set={name}={value}" for name, value in settings.items()]
    for signal_number in (signal.SIGKILL, signal.SIGINT):
        faults.add_rule(CHECKPOINT_PATTERN, "block", skip_count=1)
        command = start_command("finetune", "--backbone", backbone, *arguments)
        command.wait_until(faults.get_blocked_processes)
        command.stop_with_signal(signal_number)
        faults.clear_rules()
    assert [entry.kind for entry in status() if "unfinished" in str(entry)] == ["checkpoints"]

    faults.add_rule(CHECKPOINT_PATTERN, "io_error", skip_count=1)  # only one epoch remains
    result = finetune(backbone=backbone, set=settings)
    assert f"Resuming {result.id}" in capsys.readouterr().err
    assert verify(recompute=result.id).problems == []  # retrains from the first epoch
    assert not list(workspace.glob("checkpoints/*"))


@pytest.mark.parametrize(
    ("stage", "removed_names", "size_limit"),
    [
        ("render", ["views", "rows/views"], 4000),
        ("render", ["views"], 4000),
        ("extract", ["features"], 20_000),
        ("train", ["models"], 20_000),
    ],
    ids=["shard", "views", "features", "model"],
)
def test_full_disk_is_reported_and_leaves_workspace_intact(
    run_subprocess,
    run_cli,
    workspace,
    baseline,
    dataset,
    backbone,
    render_arguments,
    train_arguments,
    stage,
    removed_names,
    size_limit,
):
    remove_directories(workspace, *removed_names)
    arguments, expected = {
        "render": ([dataset, *render_arguments], baseline.views),
        "extract": (["--backbone", backbone], baseline.features),
        "train": (train_arguments, baseline.model),
    }[stage]
    command = [stage, *arguments, "--workers", 1]
    process = run_subprocess(*command, exit_code=1, preexec_fn=make_file_size_limiter(size_limit))
    assert "is full" in process.stderr.splitlines()[-1]
    assert not list(workspace.rglob("*.partial"))
    assert verify().problems == []
    assert run_cli(*command, "--json").records[0]["digest"] == expected.digest


def test_full_disk_during_backbone_conversion_leaves_no_model(
    run_subprocess, workspace, backbone, cache_directory, tmp_path
):
    remove_directories(workspace, "features", "rows/features")
    cache = shutil.copytree(cache_directory, tmp_path / "cache")
    remove_directories(cache, *{path.relative_to(cache).parts[0] for path in cache.rglob("*.xml")})
    process = run_subprocess(
        *("extract", "--backbone", backbone),
        exit_code=1,
        preexec_fn=make_file_size_limiter(100_000),
        env=os.environ | {"MVPIPE_CACHE": str(cache)},
    )
    assert "is full" in process.stderr.splitlines()[-1]
    assert not list(cache.rglob("*.xml"))
