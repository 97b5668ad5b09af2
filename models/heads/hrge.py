"""HRGE-Net (Wei, Yu and Sun), on any rig. See docs/methods/hrge.md."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, leaky_relu_, normalize

from ...data.errors import MvpipeError
from ..head import Head, HeadOutput, NonNegativeFloat, NonNegativeInt, PositiveInt
from .cameras import find_nearest_cameras, is_ring, sample_farthest_cameras
from .layers import LEAK_SLOPE, build_dense_layer, gather_nodes


class PairwiseRelation(nn.Module):
    """Eq. 1-3. Of the three layers of f, only the middle one is evaluated per pair."""

    def __init__(self, input_width: int, width: int, relation_width: int, attention: bool) -> None:
        super().__init__()
        self.first = nn.Linear(input_width, relation_width)  # the first layer is A x_i + B x_j
        self.second = nn.Linear(input_width, relation_width, bias=False)
        self.middle = nn.Linear(relation_width, relation_width)
        self.score = nn.Linear(relation_width, 1, bias=False) if attention else None
        self.last = nn.Linear(relation_width, relation_width)  # commutes with the sum over j
        self.fuse = build_dense_layer(input_width + relation_width, width)

    def forward(self, nodes: Tensor) -> tuple[Tensor, Tensor | None]:
        """Update the (batch, V, W) `nodes`. Also return the (batch, V) attention, if any."""
        pairs = self.first(nodes)[:, :, None] + self.second(nodes)[:, None]  # (batch, V, V, R)
        hidden = self.middle(leaky_relu_(pairs, LEAK_SLOPE).flatten(0, 2))
        pairs = leaky_relu_(hidden, LEAK_SLOPE).view_as(pairs)  # Eq. 1
        if self.score is None:
            mean, attention = pairs.sum(2) / nodes.shape[1], None
        else:
            weights = self.score(pairs).softmax(2)  # (batch, V, V, 1)
            mean, attention = (weights * pairs).sum(2), weights.mean(1)[..., 0]
        relations = nodes.shape[1] * self.last(mean)  # (batch, V, R), Eq. 2
        return self.fuse(torch.cat([nodes, relations], -1)), attention  # Eq. 3


class NeighbourRelation(nn.Module):
    """Eq. 4, evaluated only at the node indices in `kept`."""

    index: Tensor

    def __init__(
        self, cameras: Tensor, kept: Tensor, ring: bool, width: int, reduction: str
    ) -> None:
        super().__init__()
        self.ring, self.reduction = ring, reduction
        if ring:  # the node, its predecessor and its successor
            index = (kept[:, None] + torch.tensor([0, -1, 1])) % len(cameras)
        else:  # the node, then its three nearest neighbours
            index = find_nearest_cameras(cameras, 4)[kept]
        self.register_buffer("index", index)
        if reduction == "learned":
            self.relate = nn.Linear((3 if ring else 2) * width, width)

    def forward(self, nodes: Tensor) -> Tensor:
        neighbours = gather_nodes(nodes, self.index)  # (batch, kept, 3 or 4, W)
        if self.reduction == "identity":
            return neighbours[:, :, 0]
        if self.reduction != "learned":
            return neighbours.amax(2) if self.reduction == "max" else neighbours.mean(2)
        if not self.ring:  # the neighbours are unordered, so they are pooled
            neighbours = torch.stack([neighbours[:, :, 0], neighbours.mean(2)], 2)
        return leaky_relu(self.relate(neighbours.flatten(2)), LEAK_SLOPE)


class HRGE(Head):
    invariance = "ring-shift"

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        cameras: Tensor,
        *,
        width: PositiveInt = 256,
        relation_width: PositiveInt = 64,
        project: bool = True,
        levels: NonNegativeInt = 0,  # L; 0 selects 2 for V >= 12, and 1 otherwise
        graph: Literal["auto", "ring", "nearest"] = "auto",
        variant: Literal["full", "baseline", "pr", "nr"] = "full",
        neighbours: Literal["learned", "max", "mean", "identity"] = "learned",
        normalise: bool = True,
        attention: bool = False,
        scale: NonNegativeFloat = 16.0,
    ) -> None:
        super().__init__()
        ring = is_ring(cameras) if graph == "auto" else graph == "ring"
        if ring and not is_ring(cameras):
            raise MvpipeError(
                "hrge with graph=ring requires cameras in order around a ring, but the rig is not "
                "a ring. Render with --rig ring12, or use --set graph=nearest."
            )
        if levels > (max_levels := max(1, len(cameras).bit_length() - 1)):
            raise MvpipeError(
                f"hrge cannot halve {len(cameras)} views {levels} times. "
                f"Use --set levels={max_levels}, or render with more cameras."
            )
        levels = (levels or (2 if len(cameras) >= 12 else 1)) if variant == "full" else 0
        self.period = 2**levels if len(cameras) % 2**levels == 0 else len(cameras)
        self.normalise, self.scale = normalise, scale if normalise else 1.0

        self.project = build_dense_layer(feature_count, width) if project else nn.Identity()
        node_width = width if project else feature_count
        self.pairwise, self.neighbouring = nn.ModuleList(), nn.ModuleList()
        for _ in range(1 if variant == "pr" else levels):
            self.pairwise.append(PairwiseRelation(node_width, width, relation_width, attention))
            node_width = width
        for _ in range(levels):
            odd_indices = torch.arange(len(cameras))[min(1, len(cameras) - 1) :: 2]
            kept = odd_indices if ring else sample_farthest_cameras(cameras)
            self.neighbouring.append(NeighbourRelation(cameras, kept, ring, node_width, neighbours))
            cameras = cameras[kept]
        if variant == "nr":
            kept = torch.arange(len(cameras))
            self.neighbouring.append(NeighbourRelation(cameras, kept, ring, node_width, neighbours))
        self.classify = nn.Linear((levels + 1) * node_width, class_count)

    def forward(self, views: Tensor) -> HeadOutput:
        """Aggregate the (batch, V, D) `views` by Algorithm 1."""
        nodes, pooled, attention = self.project(views), [], []
        for level in range(max(len(self.pairwise), len(self.neighbouring))):
            if self.pairwise:
                nodes, level_attention = self.pairwise[level](nodes)  # (batch, V / 2^level, W)
                attention.append(level_attention)
                pooled.append(nodes.amax(1))
            if self.neighbouring:
                nodes = self.neighbouring[level](nodes)
        if self.neighbouring or not pooled:
            pooled.append(nodes.amax(1))
        if self.normalise:
            pooled = [normalize(summary) for summary in pooled]  # Eq. 5
        descriptor = torch.cat(pooled, -1)
        logits = self.classify(self.scale * descriptor)
        return HeadOutput(logits, descriptor, attention[0] if attention else None)
