"""view-GCN (Wei et al., CVPR 2020), on any rig. See docs/methods/viewgcn.md."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from ..head import Head, HeadOutput, PositiveInt
from .cameras import find_nearest_cameras, sample_farthest_cameras
from .layers import LEAK_SLOPE, build_dense_layer, gather_nodes, select_views


class GraphLevel(nn.Module):
    """Local graph convolution, non-local message passing, then selective view sampling."""

    near: Tensor  # (V, k) indices of each camera's neighbours
    edges: Tensor  # (V, k, 10) geometry of each edge
    kept: Tensor  # (V / 2,) indices of the next level's cameras

    def __init__(
        self, cameras: Tensor, class_count: int, width: int, relation_width: int, k: int
    ) -> None:
        super().__init__()
        near = find_nearest_cameras(cameras, k)  # (V, k)
        source, target = torch.broadcast_tensors(cameras[:, None], cameras[near])
        length = (source - target).norm(dim=-1, keepdim=True)
        self.register_buffer("near", near)
        self.register_buffer("edges", torch.cat([source, target, source - target, length], -1))
        self.register_buffer("kept", sample_farthest_cameras(cameras))

        self.weigh = nn.Sequential(nn.Linear(10, 10), nn.LeakyReLU(LEAK_SLOPE), nn.Linear(10, 1))
        self.convolve = build_dense_layer(width, width)
        self.receiver = nn.Linear(width, relation_width)
        self.sender = nn.Linear(width, relation_width, bias=False)
        self.fuse = build_dense_layer(width + relation_width, width)
        self.select = nn.Linear(width, class_count)

    def forward(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pooled (batch, V, W) `nodes`, the V / 2 sampled nodes and the view logits."""
        weights = self.weigh(self.edges).softmax(1)  # (V, k, 1)
        nodes = nodes + self.convolve((weights * gather_nodes(nodes, self.near)).sum(2))
        pooled = nodes.amax(1)  # (batch, W)

        messages = self.receiver(nodes)[:, :, None] + self.sender(nodes)[:, None]  # (batch,V,V,R)
        received = leaky_relu(messages, LEAK_SLOPE).mean(2)  # (batch, V, R)
        nodes = nodes + self.fuse(torch.cat([nodes, received], -1))

        view_logits = self.select(nodes)  # (batch, V, class_count)
        candidates = self.near[self.kept]  # (V / 2, k)
        confidence = gather_nodes(view_logits.detach().log_softmax(-1), candidates).amax(-1)
        selected = candidates[None].take_along_dim(confidence.argmax(-1, keepdim=True), 2)
        return pooled, select_views(nodes, selected[..., 0]), view_logits


class ViewGCN(Head):
    def __init__(
        self,
        feature_count: int,
        class_count: int,
        cameras: Tensor,
        *,
        width: PositiveInt = 192,
        relation_width: PositiveInt = 64,
        levels: PositiveInt = 2,
        neighbours: PositiveInt = 4,
    ) -> None:
        super().__init__()
        self.project = build_dense_layer(feature_count, width)
        self.levels = nn.ModuleList()
        for _ in range(levels):
            level = GraphLevel(cameras, class_count, width, relation_width, neighbours)
            self.levels.append(level)
            cameras = cameras[level.kept]
        self.describe = build_dense_layer((levels + 1) * width, width)
        self.classify = nn.Linear(width, class_count)

    def forward(self, views: Tensor) -> HeadOutput:
        """Aggregate the (batch, V, D) `views`."""
        nodes, pooled, view_logits = self.project(views), [], []
        for level in self.levels:
            summary, nodes, level_logits = level(nodes)
            pooled.append(summary)
            view_logits.append(level_logits)
        descriptor = self.describe(torch.cat([*pooled, nodes.amax(1)], -1))  # (batch, W)
        return HeadOutput(self.classify(descriptor), descriptor, None, torch.cat(view_logits, 1))
