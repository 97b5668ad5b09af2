"""Inject faults into a real process at selected file operations.

Python imports this module at start-up if its directory is on `sys.path`. `FaultInjector` writes
the rules to the directory $FAULT_RULES.
"""

import errno
import json
import os
import re
import resource
import signal
import sys
import time
from collections import Counter
from pathlib import Path

RULES_DIRECTORY = Path(os.environ.get("FAULT_RULES", os.devnull))
PROCESS_KIND = "subprocess" if "-c" in sys.orig_argv else "command"
match_counts = Counter()


def inject_fault(action, rule_path):
    if action == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.raise_signal(signal.SIGSEGV)
    elif action == "io_error":
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    elif action == "memory_error":
        raise MemoryError
    elif action == "kill-parent":
        os.kill(os.getppid(), signal.SIGKILL)
    elif action == "block":
        (RULES_DIRECTORY / f"{os.getpid()}.blocked").touch()
        while rule_path.exists():
            time.sleep(0.02)


def on_audit_event(event, arguments):
    if event not in ("open", "os.rename"):
        return
    path = str(arguments[1 if event == "os.rename" else 0])
    if path.startswith(str(RULES_DIRECTORY)) or path.endswith((".py", ".pyc")):
        return
    for rule_path in list(RULES_DIRECTORY.glob(f"{PROCESS_KIND}-*.json")):
        try:
            pattern, action, skip_count = json.loads(rule_path.read_text())
        except (OSError, ValueError):  # the rule is being written or deleted
            continue
        if re.search(pattern, f"{event} {path}"):
            match_counts[rule_path] += 1
            if match_counts[rule_path] > skip_count:
                inject_fault(action, rule_path)


if RULES_DIRECTORY.is_dir():
    sys.addaudithook(on_audit_event)
