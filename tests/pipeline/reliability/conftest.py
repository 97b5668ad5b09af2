"""Fixtures that start real processes and inject faults into them."""

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

TIMEOUT_SECONDS = 180  # reached only by a failing test


def wait_until(condition):
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is false after {TIMEOUT_SECONDS} s"
        time.sleep(0.02)
    return value


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class FaultInjector:
    """Writes the rules that fault_injection/sitecustomize.py applies in other processes."""

    HOOK_DIRECTORY = str(Path(__file__).with_name("fault_injection"))

    def __init__(self, rules_directory):
        self.rules_directory = rules_directory
        python_path = filter(None, [self.HOOK_DIRECTORY, os.environ.get("PYTHONPATH")])
        self.environment = {
            "FAULT_RULES": str(rules_directory),
            "PYTHONPATH": os.pathsep.join(python_path),
        }

    def install_hook(self, monkeypatch):
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.syspath_prepend(self.HOOK_DIRECTORY)  # subprocesses inherit `sys.path`

    def add_rule(self, pattern, action, *, skip_count=0, process_kind="subprocess"):
        """Inject `action` where `pattern` matches "open PATH" or "os.rename DESTINATION".

        Each process ignores its first `skip_count` matches. `process_kind` is "command" for the
        `mvpipe` process, or "subprocess" for those that run its tasks.
        """
        path = self.rules_directory / f"{process_kind}-{uuid.uuid4().hex}.json"
        path.write_text(json.dumps([pattern, action, skip_count]))

    def get_blocked_processes(self):
        return [psutil.Process(int(path.stem)) for path in self.rules_directory.glob("*.blocked")]

    def clear_rules(self):
        """Delete every rule, which also resumes the blocked processes."""
        for path in self.rules_directory.iterdir():
            path.unlink()


class BackgroundProcess:
    """A program in a separate process group, as a shell starts it."""

    def __init__(self, command, log_directory, **options):
        self._stdout_path, self._stderr_path = (log_directory / uuid.uuid4().hex for _ in range(2))
        with self._stdout_path.open("w") as stdout, self._stderr_path.open("w") as stderr:
            self.popen = subprocess.Popen(
                list(map(str, command)), stdout=stdout, stderr=stderr, process_group=0, **options
            )

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    def wait_until(self, condition):
        """Return the first truthy value of `condition`. Fail if the process exits before that."""

        def check_condition():
            has_exited = self.popen.poll() is not None
            value = condition()
            assert value or not has_exited, self.stderr
            return value

        return wait_until(check_condition)

    def get_children(self):
        return psutil.Process(self.popen.pid).children(recursive=True)

    def wait_for_exit(self, exit_code=0):
        """Return the records that --json printed."""
        assert self.popen.wait(TIMEOUT_SECONDS) == exit_code, self.stderr
        assert "Traceback" not in self.stderr
        assert "Future exception was never retrieved" not in self.stderr
        return [json.loads(line) for line in self._stdout_path.read_text().splitlines()]

    def stop_with_signal(self, signal_number, dependent_processes=()):
        """Send the signal, and assert that the children and `dependent_processes` exit too."""
        processes = [*dependent_processes, *self.get_children()]
        if signal_number == signal.SIGINT:  # a terminal sends Ctrl-C to the whole process group
            os.killpg(self.popen.pid, signal_number)
        else:
            self.popen.send_signal(signal_number)
        self.wait_for_exit(130 if signal_number == signal.SIGINT else -signal_number)
        wait_until(lambda: not any(map(is_alive, processes)))

    def kill(self):
        self.popen.kill()
        self.popen.wait()


@pytest.fixture(scope="session")
def session_faults(tmp_path_factory):
    return FaultInjector(tmp_path_factory.mktemp("fault-rules"))


@pytest.fixture
def faults(session_faults, monkeypatch):
    session_faults.install_hook(monkeypatch)
    yield session_faults
    session_faults.clear_rules()


@pytest.fixture
def forbid_local_tasks(tmp_path_factory, monkeypatch):
    """Crash every task subprocess that this process starts, but not those of a remote worker."""
    injector = FaultInjector(tmp_path_factory.mktemp("local-fault-rules"))
    injector.install_hook(monkeypatch)
    injector.add_rule(".", "crash")


@pytest.fixture(scope="session")
def open_launcher(tmp_path_factory):
    """Yield a function that starts a `BackgroundProcess`. Kill those processes on exit."""
    log_directory = tmp_path_factory.mktemp("logs")

    @contextmanager
    def open_launcher():
        processes = []

        def launch_process(*command, **options):
            processes.append(BackgroundProcess(command, log_directory, **options))
            return processes[-1]

        # A test suite that runs in the background ignores SIGINT, and its children inherit that.
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            yield launch_process
        finally:
            signal.signal(signal.SIGINT, previous_handler)
            for process in reversed(processes):
                process.kill()

    return open_launcher


@pytest.fixture
def start_command(open_launcher, executable):
    """Start an mvpipe command with --json, and return its `BackgroundProcess`."""
    with open_launcher() as launch_process:

        def start_command(*arguments, **options):
            return launch_process(executable, *arguments, "--json", **options)

        yield start_command


@pytest.fixture(scope="session")
def damage_file():
    """`mode` is "flip" (invert the middle byte), "truncate" or "delete"."""

    def damage_file(path, mode="flip"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 0xFF
        if mode == "delete":
            path.unlink()
        else:
            path.write_bytes(data[: len(data) // 2] if mode == "truncate" else data)

    return damage_file
