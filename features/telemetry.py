"""Blocking of third-party telemetry, without changing the user's settings."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_TELEMETRY_MODULE = "openvino_telemetry"
_openvino_lock = threading.RLock()
_hub_lock = threading.RLock()


@contextmanager
def block_openvino_telemetry() -> Iterator[None]:
    """Block telemetry while OpenVINO or NNCF is imported, or a converter runs."""
    modules: dict[str, Any] = sys.modules
    with _openvino_lock:
        if sender := modules.get(f"{_TELEMETRY_MODULE}.utils.sender"):  # imported by the caller
            with patch_attribute(sender.TelemetrySender, "send", lambda *_, **__: None):
                yield
        elif _TELEMETRY_MODULE in modules:  # already blocked
            yield
        else:
            modules[_TELEMETRY_MODULE] = None  # the import now fails, so both libraries use a stub
            try:
                yield
            finally:
                del modules[_TELEMETRY_MODULE]


@contextmanager
def block_hub_telemetry() -> Iterator[None]:
    from huggingface_hub import constants

    with _hub_lock, patch_attribute(constants, "HF_HUB_DISABLE_TELEMETRY", True):
        yield


@contextmanager
def patch_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Set the attribute `name` of `target` to `value`, and restore it on exit."""
    original = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, original)
