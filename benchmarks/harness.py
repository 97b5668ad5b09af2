"""Timing of commands and calls, and the rows of the results table."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import psutil

SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
EXECUTABLE = shutil.which("mvpipe", path=SEARCH_PATH) or "mvpipe"


class Row(NamedTuple):
    job: str
    measurement: str
    baseline: str = ""
    speedup: str = ""
    target: str = ""


class Timing(NamedTuple):
    seconds: float  # wall time of the whole process
    peak_bytes: int  # resident memory, summed over the process tree
    results: list[dict[str, Any]]  # the output of --json

    def __str__(self) -> str:
        return f"{self.seconds:,.1f} s, {self.peak_bytes / 1e9:.2f} GB"

    def format_stages(self) -> str:
        return ", ".join(f"{result['stage']} {result['seconds']:,.1f} s" for result in self.results)


def run_command(
    *arguments: object, workspace: Path | None = None, environment: Mapping[str, str] | None = None
) -> Timing:
    """Run `mvpipe` in a new process. `environment` is added to that of this process."""
    options = ["--json", "--workspace", str(workspace)] if workspace else []
    command = [EXECUTABLE, *map(str, arguments), *options]
    variables, start_time = {**os.environ, **(environment or {})}, perf_counter()
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=variables)
    with poll_values(lambda: _measure_memory(process), interval=0.5) as memory_samples:
        stdout, stderr = process.communicate()
        seconds = perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{stderr.decode()}")
    results = [json.loads(line) for line in stdout.splitlines()] if workspace else []
    return Timing(seconds, max(memory_samples, default=0), results)


@contextmanager
def poll_values[T](read_value: Callable[[], T], interval: float) -> Iterator[list[T]]:
    """Yield a list to which a thread appends `read_value()` every `interval` seconds."""
    values, stopped = [], threading.Event()

    def append_values() -> None:
        while not stopped.wait(interval):
            values.append(read_value())

    thread = threading.Thread(target=append_values)
    thread.start()
    try:
        yield values
    finally:
        stopped.set()
        thread.join()


def time_call(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start_time = perf_counter()
    function(*args, **kwargs)
    return perf_counter() - start_time


def measure_median(function: Callable[[], object], max_count: int, budget: float) -> float:
    """Return the median seconds of `max_count` calls, or of those started within `budget` s."""
    durations = []
    while len(durations) < max_count and sum(durations) < budget:
        durations.append(time_call(function))
    return statistics.median(durations)


def format_speedup(baseline_seconds: float, seconds: float) -> str:
    speedup = baseline_seconds / seconds
    return f"{speedup:.{2 if speedup < 3 else 1}f}×"


def _measure_memory(root: psutil.Process) -> int:
    with suppress(psutil.Error):  # a process exited during the measurement
        return sum(process.memory_info().rss for process in [root, *root.children(recursive=True)])
    return 0
