from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from mvpipe.features import (
    EngineSpec,
    describe_hardware,
    measure_fidelity,
    open_engine,
    prepare_engine,
)
from mvpipe.features.model_cache import get_model_directory
from mvpipe.features.resnet.engine import ResNetEngine
from mvpipe.features.resnet.layers import load_layers
from mvpipe.features.resnet.network import ResNet

pytestmark = pytest.mark.skipif("avx2" not in describe_hardware("cpu").split(), reason="needs AVX2")

SIZE = 53  # odd at three strides


@pytest.fixture(scope="module")
def views(generate_views):
    """Noise: over whole views, in a rectangle, at one corner pixel, and nowhere."""
    views = generate_views(7, SIZE, SIZE)
    mask = np.zeros(views.shape, bool)
    mask[:3] = mask[3, 20:30, 5:12] = mask[4, 40:, 30:] = mask[5, 0, -1] = True
    return views * mask


@pytest.fixture(scope="module")
def spec(create_backbone, views):
    spec = EngineSpec(create_backbone("resnet50")[1], SIZE, False, "numba", "cpu", "int8")
    prepare_engine(spec, lambda: views)
    return spec


def test_features_match_torch(spec, views, create_backbone, compute_reference):
    expected = compute_reference(create_backbone("resnet50")[0], views)
    reference = ResNetEngine(spec, use_reference=True)(views)
    assert_allclose(reference, expected, atol=1e-4 * expected.max())
    engine = open_engine(spec)
    features = engine(views)
    assert (features.shape[1], features.dtype) == (engine.width, np.float32)
    errors = np.linalg.norm(features - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert 1e-4 < errors.max() < 0.1
    cosines = torch.cosine_similarity(torch.tensor(features), torch.tensor(expected))
    assert measure_fidelity(engine, views) == pytest.approx(cosines.mean().item(), abs=1e-5)


def test_stages_match_torch(spec, views):
    from mvpipe.features.network import build_network

    backbone = replace(spec.backbone, stages=(1, 3))
    with torch.no_grad():
        expected = build_network(backbone, SIZE)(torch.tensor(views)).numpy()
    actual = ResNetEngine(replace(spec, backbone=backbone), use_reference=True)(views)
    assert_allclose(actual, expected, atol=1e-4 * expected.max())


def test_skipping_the_background_changes_no_byte(spec, views):
    layers = load_layers(get_model_directory(spec))
    network, dense = ResNet(layers, SIZE), ResNet(layers, SIZE)
    dense._backgrounds = {}
    expected = dict(dense.run_layers(views))
    for name, actual in network.run_layers(views):
        assert_array_equal(actual, expected[name], name)


def test_features_are_independent_of_batch_and_threads(spec, views):
    engine = open_engine(spec)
    expected = engine(views)
    assert_array_equal(open_engine(spec, threads=3)(views[::-1]), expected[::-1])
    for index in range(len(views)):
        assert_array_equal(engine(views[index : index + 1])[0], expected[index])
