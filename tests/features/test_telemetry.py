"""No telemetry is sent, as observed by a process that records and blocks all network access."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np

from mvpipe.features import EngineSpec, open_engine, prepare_engine

FIRST_RUN = """
import json, sys
from pathlib import Path

attempts = []

def block_network(event, arguments):
    if event in ("urllib.Request", "socket.getaddrinfo", "socket.connect", "socket.sendto"):
        attempts.append(event)
        raise OSError("blocked by the test")

sys.addaudithook(block_network)

import numpy as np
from mvpipe import features
from mvpipe.features.telemetry import block_openvino_telemetry

backbone = features.resolve_backbone(sys.argv[1])
spec = features.EngineSpec(backbone, 48, False, "openvino", "cpu", "int8")
views = np.random.default_rng(1).integers(0, 256, (30, 48, 48), np.uint8)
features.prepare_engine(spec, lambda: views)
report = {"features": features.open_engine(spec)(views[:2]).tolist()}
report["settings"] = [path.name for path in Path.home().glob("[iI]ntel*")]
report["loaded"] = "openvino_telemetry" in sys.modules
report["attempts"] = len(attempts)

import openvino_telemetry  # simulates a caller who has telemetry enabled

telemetry = openvino_telemetry.Telemetry("test", "1", "test", "ga4", enable_opt_in_dialog=False)

def send_event():
    telemetry.send_event("test", "test", "test")
    telemetry.sender.flush(10)
    return len(attempts)

with block_openvino_telemetry():
    report["inside"] = send_event()
report["outside"] = send_event()
print(json.dumps(report))
"""


def test_first_run_is_offline_silent_and_deterministic(
    create_backbone, generate_views, run_python, tmp_path, monkeypatch
):
    spec = EngineSpec(create_backbone("test_resnet")[1], 48, False, "openvino", "cpu", "int8")
    views = generate_views(30, 48, 48, seed=1)
    prepare_engine(spec, lambda: views)
    expected = open_engine(spec)(views[:2])

    for name in ("CI", "TF_BUILD", "JENKINS_URL", "NNCF_CI", "OPENVINO_TELEMETRY_OPTOUT"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA", "MVPIPE_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    report = json.loads(run_python(FIRST_RUN, spec.backbone.directory))  # fails on any other output

    assert (report["attempts"], report["settings"], report["loaded"]) == (0, [], False)
    assert report["inside"] == 0
    assert report["outside"] > 0, "the audit hook does not detect attempts"
    assert np.array_equal(report["features"], expected)


@contextmanager
def serve_fake_hub(requests):
    """Serve the same file for every request, and append each request to `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_response(200)
            for header in [("X-Repo-Commit", "0" * 40), ("ETag", '"1"'), ("Content-Length", "2")]:
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_sends_no_telemetry(run_python, tmp_path, monkeypatch):
    code = """
from huggingface_hub import constants
from mvpipe.features import resolve_backbone

print(resolve_backbone("resnet18").verify_weights().read_text())
print(constants.HF_HUB_DISABLE_TELEMETRY)
"""
    for name in list(os.environ):
        if name.startswith("HF_") or name.upper().endswith(("_PROXY", "TELEMETRY", "_TRACK")):
            monkeypatch.delenv(name)
    requests = []
    with serve_fake_hub(requests) as address:
        for name, value in [("HF_ENDPOINT", address), ("HF_HOME", tmp_path / "hub")]:
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("MVPIPE_CACHE", str(tmp_path))
        assert run_python(code).split() == ["{}", "False"]
    paths, agents = zip(*requests, strict=True)
    assert set(paths) == {"/timm/resnet18.a1_in1k/resolve/main/model.safetensors"}
    assert not any("torch" in agent for agent in agents)
