"""Max and mean pooling over views. See docs/methods/pooling.md."""

from torch import Tensor, amax, mean, nn

from ..head import Head, HeadOutput, NonNegativeInt
from .layers import build_dense_layer


class MaxPool(Head):
    """MVCNN (Su et al., 2015): pool, then classify through `hidden` units, or linearly if 0."""

    invariance = "permutation"
    pool_views = staticmethod(amax)

    def __init__(
        self, feature_count: int, class_count: int, cameras: Tensor, *, hidden: NonNegativeInt = 256
    ) -> None:
        super().__init__()
        self.describe = build_dense_layer(feature_count, hidden) if hidden else nn.Identity()
        self.classify = nn.Linear(hidden or feature_count, class_count)

    def forward(self, views: Tensor) -> HeadOutput:
        """Aggregate the (batch, V, D) `views`."""
        descriptor = self.describe(self.pool_views(views, 1))  # (batch, hidden or D)
        return HeadOutput(self.classify(descriptor), descriptor)


class MeanPool(MaxPool):
    pool_views = staticmethod(mean)
