"""Split a partly frozen backbone, so that training can cache the frozen blocks' activations."""

import math
from typing import Any

import torch
from timm.models import ConvNeXt, ResNet, VisionTransformer
from torch import Tensor, nn


def list_blocks(model: nn.Module) -> dict[int, nn.Module]:
    """Return the stages after the stem by their `forward_intermediates` index; {} if unknown."""
    if type(model) is ResNet:
        return {index: model.get_submodule(f"layer{index}") for index in (1, 2, 3, 4)}
    if type(model) is ConvNeXt:
        return dict(enumerate(model.stages))
    return dict(enumerate(model.blocks)) if type(model) is VisionTransformer else {}


def pool_activations(model: nn.Module, activations: Tensor) -> Tensor:
    """Return a block's normalised class token and mean patch, or a feature map's spatial mean."""
    if not isinstance(model, VisionTransformer):
        return activations.mean((2, 3))
    tokens = model.norm(activations)
    return torch.cat([tokens[:, 0], tokens[:, model.num_prefix_tokens :].mean(1)], 1)


class FrozenPrefix(nn.Module):
    """Map views to the flattened output of block `last_index`, then the features up to it."""

    def __init__(self, network: Any, last_index: int) -> None:
        super().__init__()
        self.network, self.last_index = network, last_index
        self.stages = [index for index in network.stages if index <= last_index]
        size = network.input_size
        with torch.no_grad():
            outputs = self.eval().compute_outputs(torch.zeros(1, size, size))
        self.activation_shape = outputs[0].shape[1:]
        self.width = sum(output.numel() for output in outputs)

    def forward(self, views: Tensor) -> Tensor:
        return torch.cat([output.flatten(1) for output in self.compute_outputs(views)], 1)

    def compute_outputs(self, views: Tensor) -> list[Tensor]:
        """Return the activations with channels last, then the pooled features of `stages`."""
        model = self.network.model
        images = self.network.normalize(self.network.resize_views(views))
        indices = sorted({*self.stages, self.last_index})
        options: dict[str, Any] = {"stop_early": True, "intermediates_only": True}
        if isinstance(model, VisionTransformer):
            pairs: Any = model.forward_intermediates(
                images, indices, True, output_fmt="NLC", **options
            )
            outputs = [torch.cat([prefix, patches], 1) for patches, prefix in pairs]
            activations = outputs[-1]
        else:
            outputs = model.forward_intermediates(images, indices, **options)
            activations = outputs[-1].movedim(1, -1)
        return [activations, *(pool_activations(model, x) for x in outputs[: len(self.stages)])]


class TrainableSuffix(nn.Module):
    """Map the output of `prefix` to the features of its network."""

    def __init__(self, prefix: FrozenPrefix) -> None:
        super().__init__()
        self.network, self.last_frozen_index = prefix.network, prefix.last_index
        self.activation_shape, self.width = prefix.activation_shape, prefix.network.width
        self.list_layer_parameters = prefix.network.list_layer_parameters

    def forward(self, cached: Tensor) -> Tensor:
        model, stages = self.network.model, self.network.stages
        size, cached = math.prod(self.activation_shape), cached.float()
        activations, pooled = (
            cached[:, :size].unflatten(1, self.activation_shape),
            [cached[:, size:]],
        )
        if activations.ndim == 4:
            activations = activations.contiguous().movedim(-1, 1)
        for index, block in list_blocks(model).items():
            if self.last_frozen_index < index <= max(stages, default=index):
                activations = block(activations)
                if index in stages:
                    pooled.append(pool_activations(model, activations))
        if stages:
            return torch.cat(pooled, 1)
        norm_name = {VisionTransformer: "norm", ConvNeXt: "norm_pre"}.get(type(model))
        return model.forward_head(
            getattr(model, norm_name)(activations) if norm_name else activations
        )
