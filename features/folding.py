"""Folding of constant operations into adjacent layers for inference. Outputs are unchanged."""

import torch
from timm.models import VGG, ResNet, VisionTransformer
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from .network import Network


class GreyStem(nn.Module):
    """Compute the three-channel `conv((grey - mean) / std)` as a one-channel convolution.

    The mean becomes a bias. Zero padding is applied after normalisation, so the bias differs near
    the border. It is stored as a feature map: the output of `conv` for a black view.
    """

    bias: Tensor

    def __init__(self, conv: nn.Conv2d, mean: Tensor, std: Tensor, size: int) -> None:
        super().__init__()
        self.stride, self.padding = conv.stride, conv.padding
        self.weight = nn.Parameter((conv.weight / std).sum(1, keepdim=True))
        bias = conv((-mean / std).expand(1, 3, size, size)).detach()
        self.register_buffer("bias", bias[..., :1, :1].clone() if conv.padding == (0, 0) else bias)

    def forward(self, grey: Tensor) -> Tensor:
        return functional.conv2d(grey, self.weight, None, self.stride, self.padding) + self.bias


@torch.no_grad()
def fold_grey_stem(network: Network) -> None:
    """Replace the first convolution of a ResNet, VGG or ViT with a `GreyStem`, in place."""
    model = network.model
    if type(model) is ResNet:
        parent, name = model, "conv1"
    elif type(model) is VGG:
        parent, name = model.features, "0"
    elif type(model) is VisionTransformer:
        parent, name = model.patch_embed, "proj"
    else:
        return
    conv = getattr(parent, name, None)
    if type(conv) is not nn.Conv2d or conv.in_channels != 3:
        return
    normalize = network.normalize
    setattr(parent, name, GreyStem(conv, normalize.mean, normalize.std, network.input_size))
    network.normalize = nn.Identity()


@torch.no_grad()
def fold_batch_norm(network: Network) -> None:
    """Fold each batch norm of a ResNet into the preceding convolution, in place."""
    for block in network.model.modules():
        if type(block) not in (BasicBlock, Bottleneck):
            continue
        pairs = [(block, f"conv{index}", f"bn{index}") for index in (1, 2, 3)]
        for parent, conv_name, norm_name in [*pairs, (block.downsample, "0", "1")]:
            _fold_pair(parent, conv_name, norm_name)
    if type(network.model) is ResNet:
        _fold_pair(network.model, "conv1", "bn1")


def _fold_pair(parent: object, conv_name: str, norm_name: str) -> None:
    conv, norm = getattr(parent, conv_name, None), getattr(parent, norm_name, None)
    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
        setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
        setattr(parent, norm_name, nn.Identity())
