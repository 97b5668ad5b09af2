"""Layers that several heads share."""

import torch
from torch import Tensor, nn

LEAK_SLOPE = 0.2  # of every LeakyReLU
MOMENTUM = 0.1  # of batch norm


class BatchNorm(nn.BatchNorm1d):
    """Batch norm with channels on the last axis, for any number of leading axes."""

    is_warming_up = True

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.is_warming_up and self.num_batches_tracked is not None:
            # Start with a cumulative average, so that the initial statistics bias no short run.
            self.momentum = max(MOMENTUM, 1 / (1 + int(self.num_batches_tracked)))
            self.is_warming_up = self.momentum > MOMENTUM  # reading the count synchronises
        return super().forward(input.flatten(0, -2)).view_as(input)


def build_dense_layer(input_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_width, width), BatchNorm(width), nn.LeakyReLU(LEAK_SLOPE))


def select_views(views: Tensor, indices: Tensor) -> Tensor:
    """Return the (batch, n, W) rows of (batch, V, W) `views` at (batch or 1, n) `indices`."""
    if views.requires_grad and not views.is_cpu:
        # On a GPU, the deterministic gradient of indexing needs a sort; a product's does not.
        one_hot = indices[..., None] == torch.arange(views.shape[1], device=views.device)
        return one_hot.to(views.dtype) @ views
    offsets = views.shape[1] * torch.arange(len(views), device=views.device)[:, None]
    selected = views.flatten(0, 1).index_select(0, (offsets + indices).flatten())
    return selected.unflatten(0, (len(views), -1))


def gather_nodes(nodes: Tensor, index: Tensor) -> Tensor:
    """Return `nodes[:, index]`, (batch, n, k, W), with a faster backward pass than indexing."""
    return select_views(nodes, index.reshape(1, -1)).unflatten(1, index.shape)
