"""One `mvpipe serve` on a small library, and one Chromium, for all tests of this directory."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import trimesh

from mvpipe.data import load_mesh
from mvpipe.pipeline import run

TIMEOUT = 120  # seconds; only a failure on a busy machine takes this long
Server = namedtuple("Server", ["url", "origin", "port", "token", "workspace", "dataset", "log"])

# Logs each TCP connection, datagram, name lookup and file write of a Python process.
AUDIT_HOOK = """
import json, os, socket, sys

descriptor = os.open(os.environ["AUDIT_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def log_event(event, arguments):
    is_stream = event == "socket.connect" and arguments[0].type == socket.SOCK_STREAM
    if is_stream or event in ("socket.sendto", "socket.bind"):
        record = ["network", arguments[1]]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        record = ["network", arguments[:2]]
    elif event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
        if isinstance(arguments[0], int) or os.path.isdir(arguments[0]):
            return
        record = ["write", os.path.abspath(arguments[0])]
    else:
        return
    os.write(descriptor, json.dumps(record, default=str).encode() + b"\\n")

sys.addaudithook(log_event)
"""


@pytest.fixture(scope="session")
def library(dataset, baseline_workspace, run_options, run_stage, tmp_path_factory):
    """The directory of `shapes/`, `labels.csv` and `work/`.

    It has the 36 shapes of `dataset`, of which three are unlabelled, a mislabelled copy of one
    in another format, and a scaled copy with markup in its name.
    """
    root = tmp_path_factory.mktemp("library")
    shapes = shutil.copytree(dataset, root / "shapes")
    mesh = load_mesh(shapes / "flange/train/flange_02.off")
    flange = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    flange.export(shapes / "flange/train/flange_02.ply")
    flange.apply_scale(20).export(shapes / "flange/train/=1+1 <img src=x onerror=alert(1)>.ply")
    rows = [["File", "Kind", "Family"]]
    for path in sorted(shapes.glob("*/*/*")):
        label = "" if path.stem.endswith("_09") else path.parts[-3]
        label = "mug" if path.name == "flange_02.ply" else label
        rows.append(
            [path.relative_to(shapes), label, "twins" * (path.stem in ("mug_03", "mug_04"))]
        )
    with (root / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    options = run_options | {"head": "3dviewgraph", "seed": 3, "geometry": True}
    options |= {"labels": root / "labels.csv", "label_column": "Kind", "group_column": "Family"}
    run_stage(run, shapes, **options, workspace=shutil.copytree(baseline_workspace, root / "work"))
    return root


@pytest.fixture(scope="module")
def server(library, executable, cache_directory, tmp_path_factory):
    """A server on a copy of the library's workspace. Ctrl-C must end it cleanly."""
    pytest.importorskip("nicegui")
    root = tmp_path_factory.mktemp("server")
    workspace, log = shutil.copytree(library / "work", root / "work"), root / "audit.log"
    for name in ("hook", "tmp", "cwd"):
        (root / name).mkdir()
    (root / "hook/sitecustomize.py").write_text(AUDIT_HOOK)
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, [root / "hook", *sys.path])),
        "PYTHONDONTWRITEBYTECODE": "1",
        "MVPIPE_CACHE": str(cache_directory),
        "HF_HUB_OFFLINE": "1",
        "TMPDIR": str(root / "tmp"),
        "AUDIT_LOG": str(log),
    }
    with (root / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            [executable, "serve", "--json", "--workspace", workspace],
            cwd=root / "cwd",
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=stderr,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        url = urlsplit(json.loads(process.stdout.readline())["url"])
        origin, (token,) = f"http://{url.netloc}", parse_qs(url.query)["token"]
        yield Server(url.geturl(), origin, url.port, token, workspace, library / "shapes", log)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=TIMEOUT)[0] == b""
    finally:
        process.kill()
    messages = (root / "stderr").read_text()
    assert process.returncode == 0, messages
    assert "Traceback" not in messages and "Warning" not in messages, messages
    assert [*Path(root, "cwd").iterdir(), *Path(root, "tmp").glob("mvpipe*")] == []


@pytest.fixture(scope="module")
def browser():
    """Its scope is a module, since Playwright runs an event loop that other tests must not see."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    playwright.expect.set_options(timeout=1000 * TIMEOUT)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--enable-unsafe-swiftshader"])


@pytest.fixture(scope="module")
def browser_context(browser, server):
    context = browser.new_context(base_url=server.origin, viewport={"width": 1100, "height": 600})
    context.set_default_timeout(1000 * TIMEOUT)
    return context


@pytest.fixture
def open_page(browser_context, server):
    """Open a path in a new tab, which must raise no error and contact no other server."""
    problems = []

    def check_request(request):
        if not request.url.removeprefix("blob:").startswith((f"{server.origin}/", "data:")):
            problems.append(request.url)

    def open_page(path):
        page = browser_context.new_page()
        page.on("request", check_request)
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda m: "Security Policy" in m.text and problems.append(m.text))
        page.goto(f"{path}{'&' if '?' in path else '?'}token={server.token}")
        return page

    yield open_page
    for page in browser_context.pages:
        page.close()
    assert problems == []
