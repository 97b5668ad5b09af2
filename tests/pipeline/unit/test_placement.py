"""The assignment of GPUs to workers, and of tasks to workers. The GPUs are simulated."""

import os
import time
from contextlib import closing

import pytest
import tornado.util
from distributed import Client, get_worker

from mvpipe.data import MvpipeError
from mvpipe.features import Gpu
from mvpipe.pipeline.execution import local_cluster, machine, worker
from mvpipe.pipeline.execution.executor import Executor

GIB = 1 << 30


def make_worker_info(*gpu_uuids, gpu_name="H100"):
    gpus = [Gpu(uuid, gpu_name) for uuid in gpu_uuids]
    return machine.WorkerInfo("cuda" if gpus else "cpu", "", "x86", gpus)


def get_gpu_uuids(info):
    return [gpu.uuid for gpu in info.gpus]


@pytest.fixture
def open_session(tmp_path, monkeypatch):
    """Open the session of a worker that has `thread_count` threads and sees `gpu_uuids`."""
    (tmp_path / worker.REQUIRED_PATHS_FILE).write_text("[]")
    sessions = []

    def open_session(*gpu_uuids, thread_count=1):
        monkeypatch.setattr(worker, "get_worker_info", lambda device: make_worker_info(*gpu_uuids))
        sessions.append(worker.open_remote_session(tmp_path, "auto", {}, thread_count))
        return sessions[-1]

    yield open_session
    for session in sessions:
        session.exit_stack.close()


def test_each_gpu_is_claimed_by_one_worker(open_session):
    sessions = [open_session("a0", "a1") for _ in range(3)]
    sessions.append(open_session("b0", "b1", thread_count=4))
    assert [get_gpu_uuids(session.info) for session in sessions] == [
        ["a0"],
        ["a1"],
        [],
        ["b0", "b1"],
    ]
    assert [session.info.cpu_slot_count for session in sessions[2:]] == [1, 2]


def test_only_gpu_of_departed_worker_is_reassigned(open_session):
    first, *others = [open_session("a0", "a1", "a2") for _ in range(3)]
    first.exit_stack.close()
    others.append(open_session("a0", "a1", "a2", thread_count=3))
    assert [get_gpu_uuids(session.info) for session in others] == [["a1"], ["a2"], ["a0"]]


def test_gpu_worker_also_accepts_cpu_tasks(open_session):
    resources = open_session("a0").info.get_resources("command")
    assert (resources["command:H100"], resources["command:cpu"]) == (1, 1)


def get_placement(context):
    """Return the worker's address, and the GPU that is visible to the task's subprocess."""
    with context.acquire_process("probe") as process:
        process.call(time.sleep, 0.1)  # so that the tasks overlap
        return get_worker().address, process.call(os.getenv, "CUDA_VISIBLE_DEVICES")


def test_gpu_tasks_use_most_common_gpu_and_cpu_tasks_use_none(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    infos = [make_worker_info("a0", "a1")] * 2
    infos += [make_worker_info("b0", gpu_name="T4"), make_worker_info()]
    monkeypatch.setattr(worker, "get_worker_info", lambda device: infos.pop())
    options = {"n_workers": 4, "threads_per_worker": 1, "processes": False, "host": "127.0.0.1"}
    with (
        Client(**options, protocol="tcp://", dashboard_address="127.0.0.1:0"),
        closing(Executor(tmp_path, None, None, "auto")) as executor,
    ):
        assert (executor.device, executor.hardware) == ("cuda", "H100")
        gpu_tasks = [executor.submit("gpu", get_placement, uses_device=True) for _ in range(4)]
        cpu_tasks = [executor.submit("cpu", get_placement) for _ in range(4)]
        executor.wait_for(gpu_tasks + cpu_tasks)
        workers = executor.cluster.get_workers()
    placements = {task.result for task in gpu_tasks}
    assert sorted(uuid for _, uuid in placements) == ["a0", "a1"]
    assert len({address for address, _ in placements}) == 2
    assert all(get_gpu_uuids(workers[address]) == [uuid] for address, uuid in placements)
    assert {task.result[1] for task in cpu_tasks} == {None}
    (t4_address,) = (address for address, info in workers.items() if get_gpu_uuids(info) == ["b0"])
    stderr = capsys.readouterr().err
    assert "only on H100" in stderr and t4_address in stderr


def test_cuda_without_gpu_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(local_cluster, "get_worker_info", lambda device: make_worker_info())
    with (
        closing(Executor(tmp_path, None, None, "cuda")) as executor,
        pytest.raises(MvpipeError, match=r"No GPU.*--device cpu"),
    ):
        _ = executor.device


def test_local_gpus_do_not_reduce_cpu_slots(tmp_path, monkeypatch):
    monkeypatch.setattr(local_cluster, "get_worker_info", lambda _: make_worker_info("a0", "a1"))
    workers = local_cluster.LocalCluster("test", tmp_path, "auto", 3).get_workers().values()
    slots = [(get_gpu_uuids(info), info.cpu_slot_count) for info in workers]
    assert slots == [(["a0"], 0), (["a1"], 0), ([], 3)]


@pytest.mark.parametrize(
    ("core_count", "memory_bytes", "expected"),
    [(64, 512 * GIB, 64), (3, 512 * GIB, 3), (64, 6 * GIB, 6), (64, GIB // 4, 1)],
)
def test_default_worker_count_respects_cpu_and_memory_limits(
    core_count, memory_bytes, expected, monkeypatch
):
    monkeypatch.setattr("dask.system.cpu_count", lambda: core_count)
    monkeypatch.setattr("distributed.system.memory_limit", lambda: memory_bytes)
    assert machine.count_default_workers() == expected


def test_timer_that_expires_as_the_cluster_stops_is_not_logged(tmp_path, caplog):
    with closing(Executor(tmp_path, 1, None, "cpu")) as executor:
        loop = executor.cluster.client.loop.asyncio_loop
    for error in (tornado.util.TimeoutError("Timeout"), ValueError("unexpected")):
        loop.call_exception_handler({"message": "never retrieved", "exception": error})
    logged = [record.exc_info[0] for record in caplog.records if record.name == "asyncio"]
    assert logged == [ValueError]
