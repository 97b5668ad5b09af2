"""3DViewGraph (Han et al., IJCAI 2019). See docs/methods/3dviewgraph.md."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from ..head import Head, HeadOutput, NonNegativeFloat, PositiveInt
from .layers import BatchNorm

EPSILON = 1e-8


class ViewGraph(Head):
    """Each view's correlation C_j has rank one, so only the weighted sum is materialised."""

    invariance = "ring-shift"
    defaults: ClassVar = {"dropout": 0.3, "epochs": 14, "balance": 0.5}
    spatial_similarity: Tensor

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        cameras: Tensor,
        *,
        patterns: PositiveInt = 64,  # N
        width: PositiveInt = 256,  # F
        sigma: NonNegativeFloat = 10.0,
        attention: Literal["full", "none", "no-cj", "no-wf"] = "full",
        latent: bool = True,
        aggregate: Literal["correlation", "sum", "mean", "max"] = "correlation",
        stabilise: bool = True,
    ) -> None:
        super().__init__()
        self.attention, self.latent, self.aggregate = attention, latent, aggregate
        self.stabilise = stabilise
        norm = BatchNorm if stabilise else nn.Identity
        summary_width = {"correlation": patterns**2, "sum": patterns}.get(aggregate, feature_count)

        edges = (1 - cameras @ cameras.T) / 2
        self.register_buffer("spatial_similarity", torch.exp(-sigma * edges))  # (V, V), Eq. 4
        self.to_patterns = nn.Sequential(nn.Linear(feature_count, patterns), norm(patterns))
        self.w_c = nn.Linear(patterns, class_count, bias=False)
        self.omega_c = nn.Linear(patterns, 1, bias=False)
        self.omega_f = nn.Linear(width, 1, bias=False)
        self.b = nn.Parameter(torch.zeros(class_count))
        self.omega = nn.Linear(class_count, 1, bias=False)
        self.describe = nn.Sequential(nn.Linear(summary_width, width), norm(width), nn.Sigmoid())
        self.classify = nn.Linear(width, class_count)  # W_F and b_F

    def forward(self, views: Tensor) -> HeadOutput:
        """Aggregate `views`, the (batch, V, D) features of each shape."""
        if self.aggregate in ("mean", "max"):
            summary, attention = views.mean(1) if self.aggregate == "mean" else views.amax(1), None
        else:
            summary, attention = self.compute_correlation(views)
        descriptor = self.describe(summary)  # (batch, F)
        return HeadOutput(self.classify(descriptor), descriptor, attention)  # Eq. 8

    def compute_correlation(self, views: Tensor) -> tuple[Tensor, Tensor | None]:
        patterns = self.to_patterns(views)  # (batch, V, N)
        if self.latent:
            patterns = patterns.softmax(-1)  # Eq. 2
        context = self.spatial_similarity @ patterns  # (batch, V, N), Eq. 3 and 5

        if self.aggregate == "correlation":  # C_j is the outer product of patterns_j and context_j
            alpha = self.compute_attention(self.w_c(patterns) * self.omega_c(context))
            summary = ((alpha * patterns).mT @ context).flatten(1)  # (batch, N * N), Eq. 7
        else:  # d_j + d_j' instead of their outer product
            sums = self.spatial_similarity.sum(1, keepdim=True) * patterns + context
            alpha = self.compute_attention(self.w_c(sums))
            summary = (alpha * sums).sum(1)  # (batch, N)

        if self.stabilise:
            summary = self.normalise_power(summary)
        return summary, None if self.attention == "none" else alpha[..., 0]

    def compute_attention(self, projected: Tensor) -> Tensor:
        """Return the (batch, V, 1) α of Eq. 6 from `projected`, the (batch, V, L) W_C C_j ω_C."""
        if self.attention == "none":
            return torch.ones_like(projected[..., :1])
        if self.attention == "no-cj":  # any constant C_j gives every view the same weight
            projected = torch.ones_like(projected)
        w_f = self.classify.weight
        class_bias = self.omega_f(torch.ones_like(w_f) if self.attention == "no-wf" else w_f)[:, 0]
        return self.omega(torch.tanh(projected + class_bias + self.b)).softmax(1)

    def normalise_power(self, summary: Tensor) -> Tensor:
        """Return the L2-normalised signed square root, since C has small, skewed entries."""
        magnitude = (summary if self.latent else summary.abs()) + EPSILON
        root = magnitude.sqrt() * magnitude.sum(1, keepdim=True).rsqrt()
        return root if self.latent else root * summary.sign()
