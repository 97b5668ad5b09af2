"""A view-set transformer, after VSFormer (Sun et al., 2024). See docs/methods/transformer.md."""

import torch
from torch import Tensor, nn

from ...data.errors import MvpipeError
from ..head import Head, HeadOutput, PositiveInt
from .layers import build_dense_layer


class EncoderBlock(nn.Module):
    """Pre-norm self-attention over the views, then a pre-norm MLP on each view."""

    def __init__(self, width: int, heads: int, expansion: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, expansion * width),
            nn.GELU(),
            nn.Linear(expansion * width, width),
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Update the (batch, V, W) `tokens`. Also return the mean attention to each token."""
        qkv = self.to_qkv(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = qkv.contiguous()  # (batch, heads, V, W / heads)
        scores = query @ key.mT * key.shape[-1] ** -0.5  # (batch, heads, V, V)
        weights = scores.movedim(-1, 0).softmax(0).movedim(0, -1)  # a short last axis is slow
        tokens = tokens + self.merge((weights @ value).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens), weights.detach().mean((1, 2))


class Transformer(Head):
    """Without a position embedding, the output is independent of cameras and view order."""

    invariance = "permutation"

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        cameras: Tensor,
        *,
        width: PositiveInt = 128,
        blocks: PositiveInt = 4,
        heads: PositiveInt = 8,
        expansion: PositiveInt = 2,
    ) -> None:
        super().__init__()
        if width % heads:
            raise MvpipeError(
                f"transformer cannot split width={width} among heads={heads}. "
                "Set width to a multiple of heads."
            )
        self.project = nn.Linear(feature_count, width)
        self.blocks = nn.ModuleList(EncoderBlock(width, heads, expansion) for _ in range(blocks))
        self.describe = build_dense_layer(2 * width, 2 * width)
        self.classify = nn.Linear(2 * width, class_count)

    def forward(self, views: Tensor) -> HeadOutput:
        """Aggregate the (batch, V, D) `views`."""
        tokens, attention = self.project(views), []  # (batch, V, W)
        for block in self.blocks:
            tokens, block_attention = block(tokens)
            attention.append(block_attention)
        descriptor = self.describe(torch.cat([tokens.amax(1), tokens.mean(1)], -1))  # (batch, 2W)
        return HeadOutput(self.classify(descriptor), descriptor, torch.stack(attention).mean(0))
