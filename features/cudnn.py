"""Fused ResNet blocks for CUDA in fp16, where memory bandwidth is the bottleneck."""

from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn


class FusedBlock(nn.Module):
    """Run the last convolution, its bias, the residual addition and the ReLU as one cuDNN call."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        *inner, last = (m for name, m in block.named_children() if name.startswith("conv"))
        self.inner = nn.Sequential(*(m for conv in inner for m in (conv, nn.ReLU(inplace=True))))
        self.last: Any = last
        self.shortcut = block.downsample[0] if block.downsample else nn.Identity()
        if block.downsample:  # saves a separate bias pass over the largest feature map
            last.bias.data += self.shortcut.bias
            self.shortcut.register_parameter("bias", None)
        self.half()

    def forward(self, x: Tensor) -> Tensor:
        x = x.half().contiguous(memory_format=torch.channels_last)
        last = self.last
        geometry = last.stride, last.padding, last.dilation, last.groups
        return torch.cudnn_convolution_add_relu(
            self.inner(x), last.weight, self.shortcut(x), 1.0, last.bias, *geometry
        )


@torch.no_grad()
def fuse_residual_blocks(network: nn.Module) -> None:
    """Replace the fusable blocks of `network` in place. Its batch norm must be folded."""
    for name, block in list(network.named_modules()):
        if type(block) in (BasicBlock, Bottleneck) and _is_fusable(block):
            network.set_submodule(name, FusedBlock(block))


def _is_fusable(block: nn.Module) -> bool:
    """Return whether `block` has only ReLUs and convolutions aligned for tensor cores."""
    return all(
        type(layer) in (nn.ReLU, nn.Identity, nn.Sequential)
        or (type(layer) is nn.Conv2d and layer.groups == 1 and layer.out_channels % 8 == 0)
        for layer in list(block.modules())[1:]
    )
