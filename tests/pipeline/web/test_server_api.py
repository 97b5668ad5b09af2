"""`serve_workspace` from Python."""

import socket
import sys
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

from mvpipe.data.errors import MvpipeError
from mvpipe.pipeline import serve_workspace


def test_missing_extra_is_explained(baseline_workspace, run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "nicegui", None)
    result = run_cli("serve", "--workspace", baseline_workspace, exit_code=1)
    assert "pip install" in result.stderr and "nicegui" in result.stderr


def test_server_holds_its_port_until_closed(workspace):
    pytest.importorskip("nicegui")
    with serve_workspace() as server:
        with build_opener(ProxyHandler({})).open(server.url) as response:
            assert "HttpOnly" in response.headers["Set-Cookie"]
            assert "default-src 'self'" in response.headers["Content-Security-Policy"]
        port = urlsplit(server.url).port
        with pytest.raises(MvpipeError, match=f"Cannot listen on --port {port}"):
            serve_workspace(port=port)
    server.wait()
    socket.create_server(("127.0.0.1", port)).close()
