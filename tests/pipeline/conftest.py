"""A small dataset and a small random backbone, so that the real stages run in seconds."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import pytest

from mvpipe.data.datasets import demo_meshes, write_off
from mvpipe.data.files import hash_file, hash_json
from mvpipe.pipeline.execution import local_cluster
from mvpipe.pipeline.execution.subprocess_pool import SubprocessPool
from mvpipe.pipeline.inference import subprocess_threads

CLASSES = ("chair", "flange", "mug")
Baseline = namedtuple("Baseline", ["views", "features", "model"])
POOL_MODULES = (local_cluster, subprocess_threads)
IGNORED_VARIABLES = {"PYTEST_CURRENT_TEST", "MVPIPE_WORKSPACE"}  # no subprocess reads them


@pytest.fixture(scope="session", autouse=True)
def reuse_subprocesses():
    """Share idle subprocesses between all pools with the same environment, and use one worker.

    Most of a small stage's time is otherwise spent on importing torch in a new subprocess.
    """
    idle_processes = defaultdict(lambda: defaultdict(list))  # by environment, then by role

    class ReusingPool(SubprocessPool):
        def __init__(self):
            super().__init__()
            variables = {item for item in os.environ.items() if item[0] not in IGNORED_VARIABLES}
            self._shared = idle_processes[frozenset(variables), tuple(sys.path)]

        @contextmanager
        def acquire_process(self, role):
            with self._lock, suppress(IndexError):
                if not self._closed:
                    self._idle.append(self._shared[role].pop())
            try:
                with super().acquire_process(role) as process:
                    # Linux kills a subprocess when the thread that started it exits.
                    starter.submit(process.start).result()
                    yield process
            finally:
                with self._lock:
                    while self._idle and not self._closed:
                        self._shared[self._idle[-1].role].append(self._idle.pop())

    with ThreadPoolExecutor(1) as starter, pytest.MonkeyPatch.context() as patch:
        for module in POOL_MODULES:
            patch.setattr(module, "SubprocessPool", ReusingPool)
        patch.setattr(local_cluster, "count_default_workers", lambda: 1)
        for name in ("run", "train"):  # few tests query the models that they train
            patch.setattr(f"mvpipe.pipeline.stages.{name}.convert_new_head", lambda *_: None)
        yield
        for processes_by_role in idle_processes.values():
            for process in chain(*processes_by_role.values()):
                process.close()


@pytest.fixture
def fresh_subprocesses(monkeypatch):
    """Start and stop subprocesses as the product does, for a test of their lifetime."""
    for module in POOL_MODULES:
        monkeypatch.setattr(module, "SubprocessPool", SubprocessPool)


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("pipeline-cache")


@pytest.fixture(autouse=True)
def isolate_environment(cache_directory, tmp_path, monkeypatch):
    """Run each test offline in `tmp_path`, so that it has a separate ./mvpipe-work."""
    monkeypatch.setenv("MVPIPE_CACHE", str(cache_directory))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("MVPIPE_WORKSPACE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def run_stage(cache_directory):
    """Call a stage from a session fixture, where `isolate_environment` is not yet active."""

    def run_stage(stage, *arguments, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MVPIPE_CACHE", str(cache_directory))
            patch.setenv("HF_HUB_OFFLINE", "1")
            return stage(*arguments, **options)

    return run_stage


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """A read-only dataset of 36 shapes: 9 in `CLASS/train` and 3 in `CLASS/test`, per class."""
    root = tmp_path_factory.mktemp("dataset") / "shapes"
    counts = Counter()
    for label, mesh in demo_meshes(seed=5, per_class=12):
        if label in CLASSES:
            counts[label] += 1
            directory = root / label / ("train" if counts[label] <= 9 else "test")
            directory.mkdir(parents=True, exist_ok=True)
            write_off(mesh, directory / f"{label}_{counts[label]:02}.off")
    return root


@pytest.fixture
def mutable_dataset(dataset, tmp_path):
    """A copy of `dataset` at ./shapes."""
    return shutil.copytree(dataset, tmp_path / "shapes")


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The `--backbone` value for timm's smallest ResNet, with random weights."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), path)
    return f"test_resnet:{path}"


@pytest.fixture(scope="session")
def render_options():
    return {"rig": "ring6", "size": 32}


@pytest.fixture(scope="session")
def train_options():
    return {"head": "maxpool", "set": {"epochs": 2, "min_steps": 40}}


@pytest.fixture(scope="session")
def run_options(render_options, backbone, train_options):
    return render_options | {"backbone": backbone} | train_options


@pytest.fixture(scope="session")
def render_arguments(render_options):
    """`render_options` as command-line arguments."""
    return [f"--{name}={value}" for name, value in render_options.items()]


@pytest.fixture(scope="session")
def train_arguments(train_options):
    """`train_options` as command-line arguments."""
    settings = [f"--set={name}={value}" for name, value in train_options["set"].items()]
    return [f"--head={train_options['head']}", *settings]


@pytest.fixture(scope="session")
def baseline(dataset, run_options, run_stage, tmp_path_factory):
    """The results of render, extract and train with `run_options`."""
    from mvpipe.pipeline import run

    workspace = tmp_path_factory.mktemp("baseline") / "work"
    return Baseline(*run_stage(run, dataset, **run_options, workspace=workspace))


@pytest.fixture(scope="session")
def baseline_workspace(baseline):
    """The read-only workspace that holds `baseline`."""
    return baseline.views.path.parents[1]


@pytest.fixture
def workspace(baseline_workspace, tmp_path):
    """A copy of `baseline_workspace` at ./mvpipe-work."""
    return shutil.copytree(baseline_workspace, tmp_path / "mvpipe-work")


@pytest.fixture(scope="session")
def edit_manifest():
    """Yield an artifact's manifest as JSON data, then store it with valid checksums."""

    @contextmanager
    def edit_manifest(directory):
        path = directory / "manifest.json"
        manifest = json.loads(path.read_bytes())
        del manifest["checksum"]
        yield manifest
        manifest["files"] = {name: hash_file(directory / name) for name in manifest["files"]}
        path.write_text(json.dumps(manifest | {"checksum": hash_json(manifest)}))

    return edit_manifest


@pytest.fixture(scope="session")
def executable():
    """The path of the installed `mvpipe` command."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return shutil.which("mvpipe", path=search_path)


@pytest.fixture
def run_cli():
    """Run a command in this process. With --json, the result's `records` holds the output."""
    from click.testing import CliRunner

    from mvpipe.pipeline.cli import main

    def run_cli(*arguments, exit_code=0, input=None):
        arguments = list(map(str, arguments))
        result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        if "--json" in arguments:
            result.records = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run_cli


@pytest.fixture
def run_subprocess(executable):
    """Run a command in a subprocess. `options` are those of `subprocess.run`."""

    def run_subprocess(*arguments, exit_code=0, **options):
        command = [executable, *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, **options)
        assert process.returncode == exit_code, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run_subprocess
