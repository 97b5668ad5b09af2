"""Stages on a real Dask scheduler with real workers, on the loopback interface."""

import json
import os
import shutil
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster

from mvpipe.data import MvpipeError
from mvpipe.pipeline import extract, render, run
from mvpipe.pipeline.execution import executor
from mvpipe.pipeline.rendering import job as rendering_job

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DASK_COMMAND = [sys.executable, "-m", "dask"]
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or CPU affinity")


class DaskCluster:
    """A scheduler process, its worker processes and a client."""

    def __init__(self, launch_process, directory, environment, scheduler_environment):
        self._launch_process = launch_process
        self.directory, self._environment = directory, environment
        path = directory / "scheduler.json"
        arguments = ["scheduler", *LOOPBACK_OPTIONS, "--port", 0, "--scheduler-file", path]
        options = {"cwd": directory, "env": os.environ | scheduler_environment}
        self.scheduler = launch_process(*DASK_COMMAND, *arguments, **options)
        self.scheduler.wait_until(lambda: path.exists() and path.read_text().rstrip().endswith("}"))
        self.address = json.loads(path.read_text())["address"]
        self.client = Client(self.address, set_as_default=False, timeout=120)
        self.workers = []

    def add_worker(self, site_directory=None):
        """Start a one-thread worker and wait for it. It imports from `site_directory` first."""
        addresses = set(self.client.nthreads())
        arguments = ["worker", self.address, *LOOPBACK_OPTIONS, "--no-nanny", "--nthreads", 1]
        environment = os.environ | self._environment
        if site_directory:
            environment["PYTHONPATH"] = f"{site_directory}{os.pathsep}{environment['PYTHONPATH']}"
        worker = self._launch_process(
            *DASK_COMMAND, *arguments, cwd=self.directory, env=environment
        )
        (worker.address,) = worker.wait_until(lambda: set(self.client.nthreads()) - addresses)
        self.workers.append(worker)
        return worker

    def remove_worker(self, worker):
        worker.kill()
        self.workers.remove(worker)
        self.scheduler.wait_until(lambda: worker.address not in self.client.nthreads())


@pytest.fixture(scope="module")
def open_cluster(open_launcher, tmp_path_factory, session_faults, cache_directory):
    environment = session_faults.environment | {"MVPIPE_CACHE": str(cache_directory)}

    @contextmanager
    def open_cluster(**scheduler_environment):
        with open_launcher() as launch_process:
            directory = tmp_path_factory.mktemp("dask")
            cluster = DaskCluster(launch_process, directory, environment, scheduler_environment)
            try:
                yield cluster
            finally:
                cluster.client.close()

    return open_cluster


@pytest.fixture(scope="module")
def module_cluster(open_cluster):
    with open_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(module_cluster):
    """A cluster with one worker, which later tests reuse unless this test removes it."""
    first = module_cluster.workers[0] if module_cluster.workers else module_cluster.add_worker()
    yield module_cluster
    for worker in [worker for worker in module_cluster.workers if worker is not first]:
        module_cluster.remove_worker(worker)


@pytest.fixture
def mugs(dataset):
    """A dataset of three shapes."""
    return dataset / "mug/test"


def test_every_stage_runs_on_cluster(cluster, baseline, dataset, run_options, forbid_local_tasks):
    results = run(dataset, **run_options, scheduler=cluster.address)
    assert [(result.id, result.digest, result.computed) for result in results] == [
        (result.id, result.digest, 36) for result in baseline
    ]
    assert cluster.workers[0].get_children() == []


def test_current_client_is_used_and_left_open(cluster, mugs, forbid_local_tasks):
    with Client(cluster.address) as client:
        assert render(mugs, size=16).computed == 3
        assert client.submit(abs, -1).result() == 1


@requires_linux
def test_worker_without_workspace_is_reported_before_rendering(cluster, mugs, tmp_path):
    # Like a node-local disk, this path resolves to a different directory in each process.
    workspace = "/proc/self/cwd/work"
    (cluster.directory / "work").mkdir()
    (cluster.directory / "work/mvpipe-workspace.json").write_text('{"format": 1}')
    pattern = f"Worker {cluster.workers[0].address} cannot see the workspace {workspace}"
    with pytest.raises(MvpipeError, match=pattern):
        render(mugs, workspace=workspace, scheduler=cluster.address)
    assert not (tmp_path / "work/rows").exists()


def test_worker_without_dataset_is_reported_before_rendering(cluster, mugs, tmp_path, monkeypatch):
    dataset, run_on_workers = shutil.copytree(mugs, tmp_path / "mugs"), Client.run

    def run_without_dataset(client, *arguments, **options):
        """Hide the dataset while the workers are checked."""
        hidden = dataset.rename(tmp_path / "hidden")
        try:
            return run_on_workers(client, *arguments, **options)
        finally:
            hidden.rename(dataset)

    monkeypatch.setattr(Client, "run", run_without_dataset)
    with pytest.raises(MvpipeError, match=rf"Worker \S+ cannot see {dataset}"):
        render(dataset, scheduler=cluster.address)
    assert not (tmp_path / "mvpipe-work/rows").exists()


@requires_linux
def test_worker_without_cached_backbone_is_reported(cluster, workspace, backbone, monkeypatch):
    weights_path = backbone.partition(":")[2]
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: weights_path)
    monkeypatch.setenv("MVPIPE_CACHE", "/proc/self/cwd/node-local-cache")
    with pytest.raises(MvpipeError, match=r"Worker \S+ cannot see .*node-local-cache"):
        extract(backbone="resnet18", scheduler=cluster.address)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_stopped_command_leaves_no_running_task(
    cluster, start_command, faults, mugs, signal_number
):
    faults.add_rule(r"\.off$", "block")
    command = start_command("render", mugs, "--scheduler", cluster.address)
    (child,) = command.wait_until(faults.get_blocked_processes)
    assert cluster.workers[0].get_children() == [child]
    command.stop_with_signal(signal_number, [child])
    assert cluster.client.submit(abs, -1).result(timeout=120) == 1  # the only thread is free


def test_worker_with_other_version_is_excluded_or_rejected(
    cluster, start_command, faults, mugs, tmp_path
):
    faults.add_rule(r"\.off$", "block")
    command = start_command("render", mugs, "--scheduler", cluster.address)
    command.wait_until(faults.get_blocked_processes)
    metadata_path = tmp_path / "site/trimesh-0.1.dist-info/METADATA"
    metadata_path.parent.mkdir(parents=True)
    metadata_path.write_text("Name: trimesh\nVersion: 0.1\n")
    worker = cluster.add_worker(tmp_path / "site")
    expected_message = f"Worker {worker.address} has trimesh 0.1"
    command.wait_until(lambda: expected_message in command.stderr)
    faults.clear_rules()
    assert command.wait_for_exit()[0]["computed"] == 3
    assert command.stderr.count("is not used") == 1

    with pytest.raises(MvpipeError, match=expected_message):
        render(mugs, size=16, scheduler=cluster.address)


def test_worker_without_mvpipe_is_reported(cluster, mugs, tmp_path):
    Path("site").mkdir()
    Path("site/mvpipe.py").write_text("raise ImportError('No module named mvpipe')")
    worker = cluster.add_worker(tmp_path / "site")
    with pytest.raises(MvpipeError, match=rf"{worker.address} cannot run mvpipe \(ImportError"):
        render(mugs, scheduler=cluster.address)


def test_workers_can_join_and_leave_during_command(
    cluster, start_command, faults, baseline, dataset, render_arguments
):
    faults.add_rule(r"\.off$", "block", skip_count=2)
    command = start_command("render", dataset, *render_arguments, "--scheduler", cluster.address)
    command.wait_until(faults.get_blocked_processes)
    first, second = cluster.workers[0], cluster.add_worker()
    command.wait_until(
        lambda: len(faults.get_blocked_processes()) == 2 or "is not used" in command.stderr
    )
    parent_ids = {child.ppid() for child in faults.get_blocked_processes()}
    assert parent_ids == {first.popen.pid, second.popen.pid}

    first.stop_with_signal(signal.SIGKILL)
    second.popen.terminate()
    command.wait_until(lambda: "Waiting for a suitable Dask worker" in command.stderr)
    for worker in (first, second):
        cluster.remove_worker(worker)
    faults.clear_rules()
    cluster.add_worker()
    (result,) = command.wait_for_exit()
    assert (result["digest"], result["failed"]) == (baseline.views.digest, [])


def test_command_waits_for_workers_and_reports_lost_scheduler(
    open_cluster, start_command, faults, mugs
):
    faults.add_rule(r"\.off$", "block")
    with open_cluster() as cluster:
        command = start_command("render", mugs, "--scheduler", cluster.address)
        command.wait_until(lambda: "Waiting for a Dask worker" in command.stderr)
        cluster.add_worker()
        command.wait_until(faults.get_blocked_processes)
        cluster.client.close()
        cluster.scheduler.kill()
        command.wait_for_exit(1)
    assert f"Error: The Dask scheduler at {cluster.address}" in command.stderr


def test_worker_can_hold_its_own_copy_of_dataset(cluster, mugs, tmp_path, monkeypatch):
    dataset, compute_fingerprints = tmp_path / "mugs", rendering_job.compute_fingerprints

    def replace_dataset_after_hashing(*arguments):
        """The worker then reads files with other timestamps, and one with other content."""
        fingerprints = compute_fingerprints(*arguments)
        shutil.copytree(dataset.rename("original"), dataset, copy_function=shutil.copyfile)
        shutil.copy(dataset / "mug_10.off", dataset / "mug_11.off")
        return fingerprints

    monkeypatch.setattr(rendering_job, "compute_fingerprints", replace_dataset_after_hashing)
    result = render(shutil.copytree(mugs, dataset), size=16, scheduler=cluster.address)
    assert result.computed == 2
    assert [failure["id"] for failure in result.failed] == ["mug_11.off"]


def test_scheduler_without_mvpipe_is_reported(open_cluster, mugs, tmp_path):
    (tmp_path / "mvpipe.py").write_text("raise ImportError('No module named mvpipe')")
    with (
        open_cluster(PYTHONPATH=str(tmp_path)) as cluster,
        pytest.raises(MvpipeError, match=f"scheduler at {cluster.address} cannot import mvpipe"),
    ):
        render(mugs, scheduler=cluster.address)


@contextmanager
def exceed_memory_limit(cluster, worker):
    """Lower the limit until Dask's own memory monitor pauses `worker`."""

    def set_memory_limit(byte_count, expected_status):
        def set_limit(dask_worker):
            dask_worker.memory_manager.memory_limit = byte_count

        def get_status():
            return cluster.client.scheduler_info()["workers"][worker.address]["status"]

        cluster.client.run(set_limit, workers=[worker.address])
        worker.wait_until(lambda: get_status() == expected_status)

    set_memory_limit(1, "paused")
    try:
        yield
    finally:
        set_memory_limit(1 << 40, "running")


def test_tasks_leave_worker_that_is_paused_for_memory(
    cluster, start_command, faults, baseline, dataset, render_arguments
):
    faults.add_rule(r"\.off$", "block")
    command = start_command("render", dataset, *render_arguments, "--scheduler", cluster.address)
    command.wait_until(faults.get_blocked_processes)
    with exceed_memory_limit(cluster, cluster.workers[0]):
        faults.clear_rules()
        cluster.add_worker()
        assert command.wait_for_exit()[0]["digest"] == baseline.views.digest


def test_command_fails_if_every_worker_stays_paused(cluster, mugs, monkeypatch):
    monkeypatch.setattr(executor, "PAUSE_TIMEOUT_SECONDS", 0)
    with (
        exceed_memory_limit(cluster, cluster.workers[0]),
        pytest.raises(MvpipeError, match=f"{cluster.workers[0].address} has been paused"),
    ):
        render(mugs, size=16, scheduler=cluster.address)


def test_adaptive_cluster_scales_up_and_survives_task_that_kills_workers(
    faults, baseline, dataset, render_options
):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, wait_count=100)
        faults.add_rule(r"chair_10\.off$", "kill-parent")
        with pytest.raises(MvpipeError, match=r"render of \S+chair_10.off to .* killed 3 workers"):
            render(dataset, **render_options)
        events = [event for _, event in client.get_events("all")]
        assert sum(event["action"] == "remove-worker" for event in events) == 3
        faults.clear_rules()
        result = render(dataset, **render_options)
    assert (result.computed, result.digest) == (18, baseline.views.digest)  # only the first shard


def test_invalid_scheduler_address_is_reported(mugs):
    with pytest.raises(MvpipeError, match=r"No Dask scheduler .*invalid://"):
        render(mugs, scheduler="invalid://127.0.0.1")


@requires_linux
def test_local_cluster_opens_no_port_and_respects_cpu_affinity(start_command, faults, dataset):
    cores = {min(os.sched_getaffinity(0))}
    # After 20 shapes, a second subprocess would have started.
    faults.add_rule(r"\.off$", "block", skip_count=20)
    command = start_command(
        "render", dataset, "--size", 16, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    (child,) = command.wait_until(faults.get_blocked_processes)
    assert command.get_children() == [child]
    assert set(child.cpu_affinity()) == cores
    for process in (psutil.Process(command.popen.pid), child):
        assert process.net_connections("inet") == []
    faults.clear_rules()
    assert command.wait_for_exit()[0]["computed"] == 36
