"""Assembling the routes, the pages and the guard, and running them under Uvicorn."""

import os
import secrets
import socket
import threading
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from nicegui import app, run, ui

from ...data.errors import MvpipeError
from .guard import Guard
from .routes import create_router
from .session import Session
from .shell import register_pages

LOOPBACK_ADDRESS = "127.0.0.1"
RECONNECT_TIMEOUT = 60.0  # seconds for which a disconnected tab keeps its state
FAVICON = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
<path d="M16 2 29 9 16 16 3 9z" fill="#7cc0e8"/><path d="M3 9 16 16V31L3 24z" fill="#0072b2"/>
<path d="M29 9 16 16V31L29 24z" fill="#004f7c"/></svg>"""


def start_application(workspace: Path, port: int, upload_directory: Path) -> str:
    """Serve on a new thread named "server", and return the URL with its token."""
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise MvpipeError(f"Cannot listen on --port {port}: {cause}. Omit --port.") from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)

    session, started = Session(workspace, upload_directory), threading.Event()
    api = FastAPI(openapi_url=None)
    api.include_router(create_router(session))
    register_pages(session)
    app.on_startup(_release_process_pool)
    app.on_startup(started.set)
    ui.run_with(
        api,
        title="mvpipe",
        favicon=FAVICON,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        reconnect_timeout=RECONNECT_TIMEOUT,
        gzip_middleware_factory=None,
    )
    config = uvicorn.Config(
        Guard(api, token, port), ws="wsproto", log_level="error", proxy_headers=False, workers=1
    )
    serve = uvicorn.Server(config).run
    thread = threading.Thread(target=serve, args=([listener],), name="server", daemon=True)
    thread.start()
    while not started.wait(0.1):
        if not thread.is_alive():
            raise MvpipeError("The server did not start. The messages above give the cause.")
    threading.Thread(target=session.warm_up, daemon=True).start()
    return f"http://{LOOPBACK_ADDRESS}:{port}/?token={token}"


def _release_process_pool() -> None:
    """NiceGUI's pool is unused, and its semaphores would be reported as leaked at exit."""
    if run.process_pool:
        run.process_pool.shutdown()
        run.process_pool = None
