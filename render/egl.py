"""One headless OpenGL context per process, shared between threads under a lock."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from ..data.errors import MvpipeError
from .egl_devices import query_devices, select_device

CONTEXT_LOCK = threading.Lock()


@contextmanager
def acquire_context() -> Iterator[None]:
    """Make the context current. Required to import or call pyrender and OpenGL."""
    with CONTEXT_LOCK:
        platform = create_context()
        egl: Any = import_module("OpenGL.EGL")
        egl.eglBindAPI(egl.EGL_OPENGL_API)  # the bound API is per thread
        platform.make_current()
        try:
            yield
        finally:
            egl.eglReleaseThread()


@cache
def create_context() -> Any:
    # Mesa loads the system's LLVM with global symbols. Triton, which torchvision imports, bundles
    # another LLVM and crashes if it binds to Mesa's symbols, so it must be loaded first.
    with suppress(ImportError):
        import_module("triton")
    backend = os.environ.setdefault("PYOPENGL_PLATFORM", "egl")
    if backend != "egl":
        raise MvpipeError(f"--renderer gl needs EGL, but PYOPENGL_PLATFORM is {backend}. Unset it.")
    try:
        from pyrender.platforms.egl import EGLPlatform, get_device_by_index

        if not (devices := query_devices()):
            raise OSError("EGL lists no device")
        platform = EGLPlatform(1, 1, get_device_by_index(select_device(devices, os.environ)))
        platform.init_context()
    except MvpipeError:
        raise
    except Exception as error:  # each missing library raises a different type
        raise MvpipeError(
            f"--renderer gl could not start EGL ({type(error).__name__}: {error}). On Debian or "
            "Ubuntu, run `sudo apt install libegl1 libgl1 libgl1-mesa-dri`. On macOS and Windows, "
            "which have no EGL, use --renderer raster."
        ) from error
    return platform


def get_driver_name() -> str:
    with acquire_context():
        gl: Any = import_module("OpenGL.GL")
        name, version = gl.glGetString(gl.GL_RENDERER), gl.glGetString(gl.GL_VERSION)
    return f"{name.decode()}, OpenGL {version.decode()}"
