import pickle
import platform
from dataclasses import replace
from pathlib import Path

import pytest

from mvpipe.data import MvpipeError
from mvpipe.features import Backbone, create_engine_spec, spec

INT8_BACKBONE = Backbone("safe", "resnet50", (), (0.5,) * 3, (0.5,) * 3, "0" * 32, Path("a"), True)


def create_spec(backbone=INT8_BACKBONE, **options):
    defaults = {"size": 64, "colour": False, "device": "cpu"}
    return create_engine_spec(backbone, **defaults | options)


@pytest.fixture(autouse=True)
def x86_machine(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "openvino cpu int8"),
        ({"colour": True}, "openvino cpu fp32"),
        ({"external_views": True}, "openvino cpu fp32"),
        ({"backbone": replace(INT8_BACKBONE, int8_safe=False)}, "openvino cpu fp32"),
        ({"precision": "fp32"}, "openvino cpu fp32"),
        ({"precision": "int8", "colour": True, "device": "auto"}, "openvino cpu int8"),
        ({"device": "cuda"}, "torch cuda fp16"),
        ({"device": "cuda", "precision": "fp32"}, "torch cuda fp32"),
        ({"device": "mps"}, "torch mps fp32"),
    ],
)
def test_engine_and_precision_selection(options, expected, monkeypatch):
    monkeypatch.delattr(spec, "resolve_device")  # none of these may probe the machine
    actual = create_spec(**options)
    assert f"{actual.engine} {actual.device} {actual.precision}" == expected


def test_other_cpus_use_floating_point(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert (create_spec().engine, create_spec().precision) == ("openvino", "fp32")
    monkeypatch.setattr(spec, "find_spec", lambda name: None)
    assert (create_spec().engine, create_spec().precision) == ("torch", "fp32")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "Unknown device"),
        ({"precision": "half"}, "Unknown precision"),
        ({"precision": "fp16"}, "requires a GPU"),
        ({"precision": "int8", "device": "cuda"}, "--device cpu"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(MvpipeError, match=message):
        create_spec(**options)


def test_identity_contains_exactly_the_inputs_that_affect_features():
    base = create_spec()
    assert {pickle.loads(pickle.dumps(base))} == {base}
    assert (
        create_spec(replace(INT8_BACKBONE, name="other", directory=Path("b"))).identity
        == base.identity
    )
    for change in [{"size": 65}, {"colour": True}, {"precision": "fp32"}, {"device": "cuda"}]:
        assert replace(base, **change).identity != base.identity
    for change in [{"stages": (3,)}, {"weights_hash": "1"}, {"mean": (0, 0, 0)}]:
        assert create_spec(replace(INT8_BACKBONE, **change)).identity != base.identity


@pytest.mark.parametrize(
    ("hardware", "original", "expected"),
    [
        ("AuthenticAMD avx2", None, "numba"),
        ("GenuineIntel avx2 avx_vnni", None, "openvino"),
        ("GenuineIntel", None, "openvino"),
        ("AuthenticAMD avx2", "openvino", "openvino"),
        ("GenuineIntel avx2 avx_vnni", "numba", "numba"),
        ("aarch64 asimddp", "numba", "openvino"),
    ],
)
def test_int8_engine_follows_the_cpu_and_the_stored_features(hardware, original, expected):
    int8_engine = spec.select_int8_engine(hardware, original)
    assert create_spec(int8_engine=int8_engine).engine == expected


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "fp32"},
        {"precision": "int8", "colour": True},
        {"backbone": replace(INT8_BACKBONE, architecture="resnet50d")},
        {"backbone": replace(INT8_BACKBONE, stages=(0, 3))},
    ],
)
def test_numba_engine_is_limited_to_what_it_implements(options):
    assert create_spec(int8_engine="numba", **options).engine == "openvino"
