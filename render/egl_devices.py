"""Select the EGL device that `CUDA_VISIBLE_DEVICES` allows. EGL itself lists every GPU."""

from collections.abc import Mapping, Sequence
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from ctypes import create_string_buffer as create_buffer
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID

from ..data.errors import MvpipeError

EGL_EXTENSIONS = 0x3055
EGL_CUDA_DEVICE_NV = 0x323A
EGL_DEVICE_UUID_EXT = 0x335C


class EglDevice(NamedTuple):
    is_software: bool = False
    cuda_ordinal: int | None = None  # among the GPUs that are visible to this process
    uuid: str = ""  # as "GPU-…", for a device of NVIDIA's driver


def select_device(devices: Sequence[EglDevice], environment: Mapping[str, str]) -> int:
    """Return the index of `EGL_DEVICE_ID`, else of the first visible GPU, else of Mesa's CPU."""
    if requested := environment.get("EGL_DEVICE_ID"):
        if requested not in map(str, range(len(devices))):
            raise MvpipeError(
                f"EGL_DEVICE_ID is {requested!r}, but the EGL devices are 0 to {len(devices) - 1}. "
                "Give one of those, or unset it."
            )
        return int(requested)
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return 0
    if (first := visible.split(",")[0].strip()) and not first.startswith("-"):
        by_uuid = [i for i, device in enumerate(devices) if device.uuid.startswith(first)]
        by_ordinal = [i for i, device in enumerate(devices) if device.cuda_ordinal == 0]
        if len(matches := by_uuid or by_ordinal) == 1:  # several may include a hidden GPU
            return matches[0]
    for index, device in enumerate(devices):
        if device.is_software:
            return index
    raise MvpipeError(
        f"CUDA_VISIBLE_DEVICES is {visible!r}, which matches no EGL device, and there is no "
        "software device. Run `sudo apt install libegl-mesa0 libgl1-mesa-dri`, set EGL_DEVICE_ID, "
        "or use --renderer raster."
    )


def query_devices() -> list[EglDevice]:
    """Describe the EGL devices, in the order of their indices."""
    count = c_int()
    call_extension("eglQueryDevicesEXT", c_uint, 0, None, byref(count))
    handles = (c_void_p * count.value)()
    call_extension("eglQueryDevicesEXT", c_uint, count, handles, byref(count))
    return [describe_device(c_void_p(handle)) for handle in handles]


def describe_device(handle: c_void_p) -> EglDevice:
    names = call_extension("eglQueryDeviceStringEXT", c_char_p, handle, EGL_EXTENSIONS)
    extensions = (names or b"").split()
    if b"EGL_NV_device_cuda" not in extensions:
        return EglDevice(is_software=b"EGL_MESA_device_software" in extensions)
    ordinal, uuid = c_ssize_t(), create_buffer(16)
    has_ordinal = call_extension(
        "eglQueryDeviceAttribEXT", c_uint, handle, EGL_CUDA_DEVICE_NV, byref(ordinal)
    )
    has_uuid = b"EGL_EXT_device_persistent_id" in extensions and call_extension(
        "eglQueryDeviceBinaryEXT", c_uint, handle, EGL_DEVICE_UUID_EXT, 16, uuid, byref(c_int())
    )
    return EglDevice(
        cuda_ordinal=ordinal.value if has_ordinal else None,
        uuid=f"GPU-{UUID(bytes=uuid.raw)}" if has_uuid else "",
    )


def call_extension(name: str, result_type: Any, *arguments: Any) -> Any:
    """Call an EGL extension function that PyOpenGL 3.1.0 does not declare."""
    egl: Any = import_module("OpenGL.EGL")
    if not (address := egl.eglGetProcAddress(name)):
        raise OSError(f"EGL has no {name}")
    return CFUNCTYPE(result_type)(address)(*arguments)
