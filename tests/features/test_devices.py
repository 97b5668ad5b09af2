"""GPU discovery against a fake NVML, and torch's determinism settings."""

import json
import subprocess
from types import SimpleNamespace

import pynvml
import pytest
import torch
from torch.backends import cuda, cudnn, mkldnn

from mvpipe.data import MvpipeError
from mvpipe.features import Gpu, describe_hardware, gpus, list_gpus, resolve_device
from mvpipe.features.determinism import deterministic_mode
from mvpipe.features.patching import patch_attribute


@pytest.fixture
def machine(monkeypatch):
    """A machine with three GPUs. `probe_output` is what torch would report in a subprocess."""
    machine = SimpleNamespace(
        devices=[Gpu(uuid, "H100") for uuid in ("GPU-aa11", "GPU-ab22", "GPU-cc33")],
        instances={},
        capability=(9, 0),
        driver=13000,
        torch_cuda=(13, 0),
        probe_output=None,
    )

    def get_mig_instance(parent, index):
        if (parent, index) not in machine.instances:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return machine.instances[parent, index]

    def run_probe(*_, **__):
        assert machine.probe_output is not None, "NVML should have been conclusive"
        return SimpleNamespace(stdout=json.dumps(machine.probe_output))

    functions = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "SystemGetCudaDriverVersion": lambda: machine.driver,
        "DeviceGetCount": lambda: len(machine.devices),
        "DeviceGetHandleByIndex": lambda index: machine.devices[index],
        "DeviceGetUUID": lambda handle: handle.uuid,
        "DeviceGetName": lambda handle: handle.name,
        "DeviceGetCudaComputeCapability": lambda _: machine.capability,
        "DeviceGetMaxMigDeviceCount": lambda _: 7,
        "DeviceGetMigDeviceHandleByIndex": get_mig_instance,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    monkeypatch.setattr(gpus, "_get_torch_cuda_version", lambda: machine.torch_cuda)
    monkeypatch.setattr(gpus, "_build_inventory", gpus._build_inventory.__wrapped__)
    monkeypatch.setattr(subprocess, "run", run_probe)
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return machine


@pytest.mark.parametrize(
    ("visible_devices", "indices"),
    [
        (None, [0, 1, 2]),
        ("2,1", [2, 1]),
        ("0, 2", [0, 2]),
        ("0,2,-1,1", [0, 2]),
        ("1,7,0", [1]),
        ("GPU-cc33,GPU-ab", [2, 1]),
        ("GPU-a", []),
        ("1,1", []),
        ("", []),
        ("NoDevFiles", []),
    ],
)
def test_visible_devices_select_gpus(visible_devices, indices, machine, monkeypatch):
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert list_gpus() == [machine.devices[index] for index in indices]
    assert resolve_device("auto") == ("cuda" if indices else "cpu", "")


def test_mig_instances_replace_their_gpu(machine, monkeypatch):
    instance = machine.instances[machine.devices[1], 2] = Gpu("MIG-dd44", "H100 MIG 1g.10gb")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-dd44")
    assert list_gpus() == [instance]
    assert describe_hardware("cuda") == instance.name


def test_indices_of_different_models_follow_cuda_order(machine, monkeypatch):
    machine.devices[0] = Gpu("GPU-aa11", "T4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    machine.probe_output = [[["ab22", "H100"]], ""]
    assert list_gpus() == [machine.devices[1]]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert list_gpus() == [machine.devices[0]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"torch_cuda": None}, "built without CUDA"),
        ({"driver": 12040, "probe_output": [[], "The driver is too old"]}, "too old"),
        ({"capability": (6, 1), "probe_output": [[], "no kernel image"]}, "no kernel image"),
    ],
)
def test_unusable_gpu_is_reported(change, cause, machine):
    vars(machine).update(change)
    device, warning = resolve_device("auto")
    assert (device, list_gpus()) == ("cpu", [])
    assert "present but unusable" in warning
    assert cause in warning
    with pytest.raises(MvpipeError, match=f"unusable.*{cause}.*--device cpu"):
        resolve_device("cuda")


def test_unusable_gpu_is_skipped_beside_a_usable_one(machine):
    machine.capability, machine.probe_output = (6, 1), [[["cc33", "H100"]], "no kernel image"]
    device, warning = resolve_device("auto")
    assert (device, list_gpus()) == ("cuda", machine.devices[2:])
    assert "no kernel image" in warning


def test_torch_cuda_version_is_read_correctly():
    version = gpus._get_torch_cuda_version()
    assert (version and ".".join(map(str, version))) == torch.version.cuda


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a usable GPU")
def test_probe_reports_the_cause_in_one_line():
    inventory = gpus._run_probe([])
    assert inventory.gpus == ()
    assert "CUDA" in inventory.error or "NVIDIA" in inventory.error
    assert "crashed" not in inventory.error
    assert "\n" not in inventory.error


def read_torch_settings():
    operations = [cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
    settings = [operation.fp32_precision for operation in operations] + [cudnn.benchmark]
    for read_legacy_flag in (lambda: cudnn.allow_tf32, torch.get_float32_matmul_precision):
        try:
            settings.append(read_legacy_flag())
        except RuntimeError:
            settings.append("inconsistent")
    return settings


@pytest.mark.parametrize(
    ("target", "name", "value"),
    [
        (torch.backends, "fp32_precision", "tf32"),
        (cudnn.conv, "fp32_precision", "ieee"),
        (cuda.matmul, "fp32_precision", "tf32"),
        (cudnn, "allow_tf32", False),
        (cudnn, "benchmark", True),
    ],
    ids=["global", "conv", "matmul", "legacy", "benchmark"],
)
def test_deterministic_mode_overrides_and_restores_settings(target, name, value):
    with deterministic_mode():  # restores the settings for other tests
        cudnn.allow_tf32 = True
        with patch_attribute(target, name, value):
            expected = read_torch_settings()
            with deterministic_mode():
                assert read_torch_settings() == 5 * ["ieee"] + [False, False, "highest"]
            assert read_torch_settings() == expected


def test_deterministic_mode_preserves_inheritance_from_the_global_setting():
    with patch_attribute(torch.backends, "fp32_precision", "ieee"):
        expected = read_torch_settings()
    with deterministic_mode():
        pass
    with patch_attribute(torch.backends, "fp32_precision", "ieee"):
        assert read_torch_settings() == expected
