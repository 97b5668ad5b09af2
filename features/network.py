"""A backbone as a torch module, for fine-tuning and for the engines."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from timm.models import VisionTransformer, group_parameters
from torch import Tensor, nn
from torch.nn import functional

from ..data.errors import MvpipeError
from .backbone import Backbone
from .frozen_prefix import FrozenPrefix, TrainableSuffix, list_blocks
from .input_size import resolve_input_size, translate_size_errors
from .weights import load_model, write_weights

CAPTURABLE_PATTERN = r"resnet\d+|convnext_[a-z]+|vit_(tiny|small|base|large)_patch.*"


class Normalize(nn.Module):
    """Map grey or colour pixels in [0, 255] to the three channels that the weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        for name, values in {"mean": backbone.mean, "std": backbone.std}.items():
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


class Network(nn.Module):
    """Map uint8 views, (n, H, W) or (n, H, W, 3), to features (n, width)."""

    width: int  # set by `build_network`

    def __init__(self, model: nn.Module, backbone: Backbone, input_size: int) -> None:
        super().__init__()
        self.normalize: Any = Normalize(backbone)
        self.model: Any = model
        self.architecture = backbone.architecture
        self.stages = list(backbone.stages)
        self.input_size = input_size
        self.frozen_modules: list[nn.Module] = []
        self.frozen_stage_count = 0

    def forward(self, views: Tensor) -> Tensor:
        return self.encode_images(self.normalize(self.resize_views(views)))

    def resize_views(self, views: Tensor) -> Tensor:
        """Return float pixels in [0, 255], with shape (n, 1 or 3, input_size, input_size)."""
        pixels = (views[:, None] if views.ndim == 3 else views.permute(0, 3, 1, 2)).float()
        if pixels.shape[-2:] == (self.input_size, self.input_size):
            return pixels
        return functional.interpolate(pixels, self.input_size, mode="bilinear")

    def encode_images(self, images: Tensor) -> Tensor:
        if not self.stages:
            return self.model(images)
        run = partial(self.model.forward_intermediates, stop_early=True, intermediates_only=True)
        if isinstance(self.model, VisionTransformer):  # each block's class token and mean patch
            blocks = run(images, self.stages, True, norm=True, output_fmt="NLC")
            pooled = [x for patches, prefix in blocks for x in (prefix[:, 0], patches.mean(1))]
        else:
            pooled = [feature_map.mean((2, 3)) for feature_map in run(images, self.stages)]
        return torch.cat(pooled, dim=1)

    @property
    def is_capturable(self) -> bool:
        """Whether training can use a CUDA graph and strictly deterministic kernels."""
        return re.fullmatch(CAPTURABLE_PATTERN, self.architecture) is not None

    def list_layer_parameters(self) -> list[list[Tensor]]:
        """Return the parameters of each layer, from the stem to the last one that is evaluated."""
        blocks = list_blocks(self.model).items()
        last_index = max(self.stages, default=math.inf)
        unused = {p for index, block in blocks if index > last_index for p in block.parameters()}
        layers = group_parameters(self.model, self.model.group_matcher(), return_values=True)
        return [parameters for parameters in layers.values() if unused.isdisjoint(parameters)]

    def split_frozen_prefix(self) -> tuple[FrozenPrefix, TrainableSuffix] | None:
        """Return the frozen blocks and the others, or None if the network has no such split."""
        indices = list(list_blocks(self.model))
        if not 2 <= self.frozen_stage_count <= len(indices):
            return None
        prefix = FrozenPrefix(self, indices[self.frozen_stage_count - 2])
        return prefix, TrainableSuffix(prefix)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen_modules:
            module.training = False
        return self


def load_network(backbone: Backbone, size: int) -> Network:
    """Load `backbone` in eval mode for views of `size` pixels, without running a forward pass."""
    input_size, options = resolve_input_size(backbone, size)
    state = load_file(backbone.verify_weights())
    with translate_size_errors(backbone, size):
        model = load_model(
            backbone.architecture, state, projection_width=backbone.projection_width, **options
        )
    return Network(model, backbone, input_size).eval()


def build_network(backbone: Backbone, size: int, freeze: int = 0) -> Network:
    """Load `backbone`, measure its width, and freeze its first `freeze` stages (1 is the stem)."""
    network = load_network(backbone, size)
    with translate_size_errors(backbone, size), torch.no_grad():
        network.width = network(torch.zeros(1, size, size, dtype=torch.uint8)).shape[1]
    if freeze:
        freeze_stages(network, freeze)
    return network


def save_backbone(network: Network, backbone: Backbone, directory: Path) -> None:
    """Write the trained `network`, which was built from `backbone`, as a backbone directory."""
    replace(
        backbone,
        name=f"{backbone.name.removesuffix('-finetuned')}-finetuned",
        weights_hash=write_weights(network.model.state_dict(), directory),
        int8_safe=False,
        text_model="",  # training moves the features out of the text tower's space
    ).write_metadata(directory)


def freeze_stages(network: Network, count: int) -> None:
    model, name = network.model, network.architecture
    stages = list(group_parameters(model, model.group_matcher(coarse=True)).values())
    if not 0 <= count <= len(stages):
        raise MvpipeError(
            f"--freeze is {count}, but for {name} it must be from 0 to {len(stages)}."
        )
    keys = [key for stage in stages[:count] for key in stage]
    if isinstance(model, VisionTransformer) and min(network.stages, default=count) < count - 1:
        # The final norm also applies to the features of frozen blocks, which must stay constant.
        keys += [f"norm.{name}" for name, _ in model.norm.named_parameters()]
    network.frozen_stage_count = count
    for key in keys:
        model.get_parameter(key).requires_grad_(False)
        network.frozen_modules.append(model.get_submodule(key.rpartition(".")[0]))
