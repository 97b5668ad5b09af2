import ctypes
from uuid import UUID

import pytest

from mvpipe.data import MvpipeError
from mvpipe.render import egl_devices
from mvpipe.render.egl_devices import EglDevice, describe_device, query_devices, select_device

UUIDS = [f"GPU-{digit * 8}-0000-0000-0000-000000000000" for digit in "abc"]
MESA_DEVICES = [EglDevice(), EglDevice(is_software=True)]  # a DRM node, and llvmpipe
SOFTWARE_INDEX = 4


def build_devices(ordinals, uuids=UUIDS):
    """Describe three NVIDIA GPUs followed by Mesa's devices, as libglvnd orders them."""
    return [EglDevice(False, *gpu) for gpu in zip(ordinals, uuids, strict=True)] + MESA_DEVICES


@pytest.mark.parametrize(
    ("visible", "devices", "expected"),
    [
        ("0", build_devices([None, 0, None]), 1),  # CUDA's order differs from EGL's
        ("2,1", build_devices([None, 1, 0]), 2),
        (UUIDS[2], build_devices([None, None, 0]), 2),
        (f"GPU-bb, {UUIDS[0]}", build_devices([None] * 3), 1),  # CUDA accepts a unique prefix
        (UUIDS[1], build_devices([0, 0, 0]), 1),
        (UUIDS[1], build_devices([None, 0, None], [""] * 3), 1),  # a driver without UUIDs
        ("1", build_devices([0, 0, 0]), SOFTWARE_INDEX),  # ambiguous
        ("7", build_devices([None] * 3), SOFTWARE_INDEX),
        ("GPU-ff", build_devices([None] * 3), SOFTWARE_INDEX),
        ("", build_devices([0, 1, 2]), SOFTWARE_INDEX),
        ("-1", build_devices([0, 1, 2]), SOFTWARE_INDEX),
    ],
)
def test_only_visible_gpu_is_selected(visible, devices, expected):
    assert select_device(devices, {"CUDA_VISIBLE_DEVICES": visible}) == expected


def test_first_device_is_default_and_device_id_overrides():
    devices = build_devices([None, 0, None])
    assert select_device(devices, {}) == 0
    assert select_device(devices, {"EGL_DEVICE_ID": "2", "CUDA_VISIBLE_DEVICES": "1"}) == 2


@pytest.mark.parametrize("value", ["5", "-1", "first"])
def test_invalid_device_id_is_rejected(value):
    with pytest.raises(MvpipeError, match=f"EGL_DEVICE_ID is '{value}'.* 0 to 4"):
        select_device(build_devices([0, 1, 2]), {"EGL_DEVICE_ID": value})


def test_hidden_gpu_without_software_device_is_an_error():
    with pytest.raises(MvpipeError, match=r"CUDA_VISIBLE_DEVICES is ''.*--renderer raster"):
        select_device([EglDevice(uuid=UUIDS[0])], {"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize("ordinal", [0, 3, None])
def test_nvidia_device_is_described_from_its_extensions(monkeypatch, ordinal):
    def call_extension(name, _result_type, _handle, attribute, *arguments):
        match name, attribute:
            case "eglQueryDeviceStringEXT", 0x3055:
                return b"EGL_NV_device_cuda EGL_EXT_device_drm EGL_EXT_device_persistent_id"
            case "eglQueryDeviceAttribEXT", 0x323A if ordinal is not None:
                return ctypes.memmove(arguments[0], bytes(ctypes.c_ssize_t(ordinal)), 8)
            case "eglQueryDeviceBinaryEXT", 0x335C:
                return ctypes.memmove(arguments[1], UUID(UUIDS[1][4:]).bytes, arguments[0])
        return 0

    monkeypatch.setattr(egl_devices, "call_extension", call_extension)
    assert describe_device(ctypes.c_void_p()) == EglDevice(False, ordinal, UUIDS[1])


def test_real_device_list_matches_pyrender_and_includes_mesa(egl):
    from pyrender.platforms import egl as pyrender_egl

    devices = query_devices()
    assert len(devices) == len(pyrender_egl.query_devices())
    assert devices[select_device(devices, {"CUDA_VISIBLE_DEVICES": ""})].is_software
