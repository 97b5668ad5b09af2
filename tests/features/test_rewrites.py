"""Each optimisation computes the same function as the layers that it replaces."""

import pytest
import torch
from timm.models import VGG, ResNet, VisionTransformer
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn
from torch.testing import assert_close

from mvpipe.features import BACKBONES
from mvpipe.features.cudnn import FusedBlock, fuse_residual_blocks
from mvpipe.features.folding import GreyStem, fold_batch_norm, fold_grey_stem
from mvpipe.features.network import Network
from mvpipe.features.winograd import Winograd, apply_winograd


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def create_resnet(block=Bottleneck):
    model = ResNet(block, (2, 1, 1, 1), 0, channels=(8, 8, 16, 16), zero_init_last=False)
    for _ in range(3):  # populates the batch norm statistics
        model(torch.randn(4, 3, 33, 33) + 1)
    return model


def wrap_model(model, size):
    return Network(model, BACKBONES["resnet50"], size).eval()


def count_modules(network, module_type):
    return sum(isinstance(module, module_type) for module in network.modules())


@pytest.mark.parametrize("size", [32, 37])
@pytest.mark.parametrize(
    "create_model",
    [
        lambda size: create_resnet(),
        lambda size: VGG([8, "M", 8, "M"], num_classes=0),
        lambda size: VisionTransformer(size, 8, num_classes=0, embed_dim=24, depth=1),
    ],
)
def test_folding_preserves_features(create_model, size, generate_views):
    network, views = (
        wrap_model(create_model(size), size),
        torch.from_numpy(generate_views(2, size, size)),
    )
    expected = network(views)
    fold_batch_norm(network)
    fold_grey_stem(network)
    assert (count_modules(network, GreyStem), count_modules(network, nn.BatchNorm2d)) == (1, 0)
    assert_close(network(views), expected, atol=1e-5 * expected.abs().max(), rtol=0)


def test_grey_stem_is_exact_at_the_border(generate_views):
    conv, grey = nn.Conv2d(3, 4, 7, 2, 3), torch.from_numpy(generate_views(2, 1, 9, 9)).float()
    mean, std = torch.tensor([[120.0, 90, 30], [60, 50, 70]])[..., None, None]
    assert_close(GreyStem(conv, mean, std, 9)(grey), conv((grey - mean) / std))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("size", [1, 4, 7, 14])
def test_winograd_matches_convolution(size, bias):
    conv, feature_map = nn.Conv2d(5, 3, 3, padding=1, bias=bias), torch.randn(3, 5, size, size)
    assert_close(Winograd(conv, size)(feature_map), conv(feature_map), atol=2e-5, rtol=0)


def test_winograd_replaces_only_plain_convolutions():
    variants = [{"groups": 2}, {"dilation": 2}, {"padding_mode": "reflect"}, {"stride": 2}]
    network = nn.Sequential(
        *(nn.Conv2d(64, 64, 3, padding=1, **options) for options in [{}, *variants])
    )
    feature_map = torch.randn(8, 64, 12, 12)
    expected = network(feature_map)
    apply_winograd(network, feature_map)
    assert [type(layer) for layer in network] == [Winograd] + 4 * [nn.Conv2d]
    assert_close(network(feature_map), expected)


@pytest.mark.parametrize("block", [BasicBlock, Bottleneck])
def test_fused_blocks_match_with_fake_cudnn(block, generate_views, monkeypatch):
    def fake_cudnn_call(x, weight, z, alpha, bias, *geometry):
        assert x.dtype == weight.dtype == z.dtype == bias.dtype == torch.float16
        assert all(t.is_contiguous(memory_format=torch.channels_last) for t in (x, z))
        return (torch.conv2d(x, weight, bias, *geometry) + alpha * z).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", fake_cudnn_call)
    network, views = (
        wrap_model(create_resnet(block), 40),
        torch.from_numpy(generate_views(2, 40, 40)),
    )
    expected = network(views)
    fold_batch_norm(network)
    fuse_residual_blocks(network)
    assert count_modules(network, FusedBlock) == 5
    assert_close(network(views).float(), expected, atol=0.01 * expected.max(), rtol=0)
