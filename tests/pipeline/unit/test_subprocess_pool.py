import os
import time
from contextlib import closing

import psutil
import pytest

from mvpipe.pipeline.execution.subprocess_pool import CrashError, Role, Subprocess


@pytest.fixture
def process(monkeypatch, tmp_path):
    """A subprocess that imports from `tmp_path`. It starts at its first call."""
    monkeypatch.syspath_prepend(tmp_path)
    with closing(Subprocess(Role("test"))) as process:
        yield process


def test_timeout_excludes_process_start_up(process, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(1.5)")
    (process_id,) = process.map(os.getpid, [()], timeout=1)
    child = psutil.Process(process_id)
    (error,) = process.map(time.sleep, [(600,)], timeout=0.1)
    assert isinstance(error, CrashError) and "more than 0.1 s" in str(error)
    assert not child.is_running()


def test_timeout_excludes_numba_compilation(process, tmp_path):
    (tmp_path / "slow_kernel.py").write_text("""
import time
from numba.core.compiler_lock import global_compiler_lock
from mvpipe.pipeline.execution.subprocess_main import exclude_compilation_from_timeout

def run_kernel(compile_seconds, run_seconds):
    exclude_compilation_from_timeout()
    with global_compiler_lock:
        time.sleep(compile_seconds)
    time.sleep(run_seconds)
    return "done"
""")
    from slow_kernel import run_kernel

    assert process.map(run_kernel, [(1.5, 0)], timeout=1) == ["done"]
    (error,) = process.map(run_kernel, [(0, 600)], timeout=0.1)
    assert isinstance(error, CrashError) and "more than 0.1 s" in str(error)
