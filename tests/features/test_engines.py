from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from mvpipe.data import MvpipeError
from mvpipe.features import (
    EngineSpec,
    is_prepared,
    list_gpus,
    measure_fidelity,
    open_engine,
    prepare_engine,
)
from mvpipe.features.model_cache import get_model_directory

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")

CASES = [
    "test_resnet 48 grey openvino cpu fp32",
    "test_resnet 48 grey openvino cpu int8",
    "test_resnet 47 colour openvino cpu fp32",
    "test_vit 160 grey openvino cpu fp32",
    "test_vit 160 grey openvino cpu int8",
    "resnet10t 96 grey openvino cpu fp32",  # wide enough for Winograd
    "test_resnet 48 grey torch cpu fp32",
    pytest.param("test_resnet 48 grey torch mps fp32", marks=mps),
    *(
        pytest.param(f"{model} {kind} torch cuda {precision}", marks=cuda)
        for model in ("resnet50 64", "resnet18 224", "test_vit 160")
        for kind in ("grey", "colour")
        for precision in ("fp16", "fp32")
    ),
]


@pytest.fixture
def prepare_case(create_backbone, generate_views):
    def prepare_spec(case):
        architecture, size, kind, *engine = case.split()
        model, backbone = create_backbone(architecture)
        spec = EngineSpec(backbone, int(size), kind == "colour", *engine)
        int8 = spec.precision == "int8"
        prepare_engine(
            spec, (lambda: generate_views(30, *spec.view_shape, seed=1)) if int8 else None
        )
        return model, spec

    return prepare_spec


def compute_mean_cosine(a, b):
    return torch.cosine_similarity(torch.tensor(a), torch.tensor(b)).mean().item()


@pytest.mark.parametrize("case", CASES)
def test_features_match_reference(case, prepare_case, compute_reference, generate_views):
    model, spec = prepare_case(case)
    views = generate_views(5, *spec.view_shape)
    features, expected = open_engine(spec)(views), compute_reference(model, views)
    assert features.dtype == np.float32
    tolerance = {"fp32": 1e-4, "fp16": 2e-2, "int8": 1e-1}[spec.precision]
    assert_allclose(features, expected, atol=tolerance * np.abs(expected).max())
    assert measure_fidelity(open_engine(spec), views) == pytest.approx(
        compute_mean_cosine(features, expected), abs=1e-5
    )
    if spec.precision != "fp32":
        assert np.abs(features - expected).max() > 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("case", CASES)
def test_features_are_independent_of_batch_position_and_threads(case, prepare_case, generate_views):
    _, spec = prepare_case(case)
    views = generate_views(2 * spec.batch_size + 1, *spec.view_shape)
    engine, threaded = open_engine(spec), open_engine(spec, threads=3)
    features = engine(views)
    order = np.random.default_rng(0).permutation(len(views))
    assert_array_equal(threaded(views[order]), features[order])
    assert_array_equal(engine(views[:0:-2]), features[:0:-2])
    assert_array_equal(engine(views[3:4]), features[3:4])
    assert engine(views[:0]).shape == (0, features.shape[1])


@pytest.mark.parametrize("case", [CASES[1], CASES[4]])
def test_int8_keeps_sensitive_layers_in_fp32(case, prepare_case):
    from mvpipe.features.openvino_engine import CORE

    model, spec = prepare_case(case)
    if case.startswith("test_resnet"):
        layers = [model.conv1[0], model.layer1[0].conv1]
    else:
        first = model.blocks[0]
        layers = [model.patch_embed.proj, first.attn.qkv, first.attn.proj, first.mlp.fc1]
        layers += [block.mlp.fc2 for block in model.blocks]
    nodes = CORE.read_model(get_model_directory(spec) / "model.xml").get_ordered_ops()
    weights = [n.input_value(1) for n in nodes if n.get_type_name() in ("Convolution", "MatMul")]
    fp32_widths = [w.shape[0] for w in weights if w.get_node().get_type_name() == "Constant"]
    assert fp32_widths == [len(layer.weight) for layer in layers]


@cuda
def test_gpus_match_torch():
    properties = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    expected = [(str(gpu.uuid), gpu.name) for gpu in properties]
    assert [(gpu.uuid[4:], gpu.name) for gpu in list_gpus()] == expected


@pytest.mark.parametrize("case", [CASES[1], *CASES[6:]])
def test_concurrent_calls_give_the_same_bytes(case, prepare_case, generate_views):
    _, spec = prepare_case(case)
    engine, views = open_engine(spec), generate_views(spec.batch_size + 3, *spec.view_shape)
    expected = engine(views)

    def compute_suffix(start):
        buffer = engine.allocate_views(len(views) - start)
        buffer[:] = views[start:]
        return engine(buffer)

    with ThreadPoolExecutor(3) as pool:
        for start, actual in enumerate(pool.map(compute_suffix, range(6))):
            assert_array_equal(actual, expected[start:])


def test_equal_views_are_computed_once(prepare_case, generate_views, monkeypatch):
    _, spec = prepare_case(CASES[0])
    engine, views, counts = open_engine(spec), generate_views(3, *spec.view_shape), []
    views[2] = views[1]
    views[2, -1, -1] ^= 255
    expected, compute = engine._compute_features(views), engine._compute_features
    monkeypatch.setattr(engine, "_compute_features", lambda x: counts.append(len(x)) or compute(x))
    indices = [2, 0, 2, 1, 0, 2]
    assert_array_equal(engine(views[indices]), expected[indices])
    assert counts == [3]


def test_corrupt_model_is_rebuilt_identically(prepare_case, generate_views):
    _, spec = prepare_case(CASES[1])
    views = generate_views(3, *spec.view_shape)
    before = open_engine(spec)(views)
    prepare_engine(spec, None)  # cached, so no calibration views are needed
    path = get_model_directory(spec) / "model.bin"
    path.write_bytes(path.read_bytes()[::-1])
    assert not is_prepared(spec)
    with pytest.raises(MvpipeError, match="corrupt"):
        open_engine(spec)
    assert_array_equal(open_engine(prepare_case(CASES[1])[1])(views), before)


def test_incorrect_conversion_is_rejected(create_backbone, monkeypatch):
    spec = EngineSpec(create_backbone("test_resnet")[1], 32, False, "openvino", "cpu", "fp32")
    monkeypatch.setattr(
        "mvpipe.features.conversion.fold_grey_stem", lambda network: network.normalize.mean.zero_()
    )
    with pytest.raises(MvpipeError, match="differ from torch's"):
        prepare_engine(spec, None)
    assert not get_model_directory(spec).exists()


def test_invalid_views_and_overflow_are_errors(prepare_case, generate_views):
    _, spec = prepare_case(CASES[0])
    for views in [
        generate_views(2, 48, 48, 3),
        generate_views(2, 32, 32),
        generate_views(2, 48, 48) / 255,
    ]:
        with pytest.raises(MvpipeError, match="expects uint8 views"):
            open_engine(spec)(views)
    overflowing = open_engine(spec)
    overflowing.spec = replace(spec, precision="fp16")
    overflowing._compute_features = lambda _: np.array([[1], [np.inf]])
    with pytest.raises(MvpipeError, match=r"not finite.*--precision fp32"):
        overflowing(generate_views(2, 48, 48))


def test_prepared_engine_imports_only_openvino(prepare_case, run_python):
    code = """
import sys
import numpy as np
from mvpipe import features

def print_imports():
    print(*sorted({"torch", "openvino", "nncf", "huggingface_hub"} & set(sys.modules)), sep="+")

options = dict(size=48, colour=False, device="cpu", precision="int8")
spec = features.create_engine_spec(features.resolve_backbone(sys.argv[1]), **options)
assert features.is_prepared(spec) and features.describe_hardware("cpu")
print_imports()
features.measure_fidelity(features.open_engine(spec), np.zeros((1, 48, 48), np.uint8))
print_imports()
"""
    assert run_python(code, prepare_case(CASES[1])[1].backbone.directory) == "\nopenvino\n"
