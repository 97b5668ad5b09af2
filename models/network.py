"""A head, preceded by the standardisation and augmentation of its input features."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .determinism import seed_torch
from .head import Head, HeadOutput
from .heads.cameras import is_ring
from .heads.layers import BatchNorm, select_views

VARIANCE_FLOOR = 0.1  # relative to the mean variance; limits the gain of near-constant channels


def get_setting_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Return the keyword-only parameters of `cls.__init__` by name."""
    parameters = inspect.signature(cls.__init__, eval_str=True).parameters
    return {name: value for name, value in parameters.items() if value.kind is value.KEYWORD_ONLY}


def normalise_cameras(cameras: np.ndarray) -> Tensor:
    return nn.functional.normalize(torch.tensor(np.asarray(cameras, np.float32)))


def build_head(
    head_class: Any,
    feature_count: int,
    class_count: int,
    cameras: np.ndarray,
    settings: Mapping[str, Any],
    seed: int = 0,
) -> Head:
    head_settings = {name: settings[name] for name in get_setting_parameters(head_class)}
    with seed_torch(seed):
        return head_class(feature_count, class_count, normalise_cameras(cameras), **head_settings)


class HeadNetwork(nn.Module):
    def __init__(
        self, head: Head, feature_count: int, cameras: np.ndarray, settings: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.head, self.feature_count = head, feature_count
        self.cameras = np.asarray(cameras, np.float32)
        self.dropout, self.view_dropout = settings["dropout"], settings["view_dropout"]
        self.roll = settings["roll"] and head.invariance != "permutation"
        self.roll = self.roll and is_ring(normalise_cameras(cameras))
        self.standardise = BatchNorm(feature_count, eps=1e-4, affine=False)
        self.use_standardisation, self.has_fixed_statistics = settings["standardise"], False

    def fix_statistics(self, features: Tensor) -> None:
        """Standardise with the statistics of the (n, V, D) `features`, not with running ones."""
        features = features.flatten(0, 1).float()
        self.standardise.running_mean = mean = features.mean(0)
        variance = (features - mean).square_().mean(0)
        self.standardise.running_var = variance + VARIANCE_FLOOR * variance.mean()
        self.has_fixed_statistics = True

    def forward(self, views: Tensor) -> HeadOutput:
        """Apply the head to (batch, V, D) `views` of any dtype, augmented in training mode."""
        (batch_size, view_count, _), device = views.shape, views.device
        if self.training and self.roll:
            shifts = torch.randint(view_count, (batch_size, 1), device=device)
            views = select_views(
                views, (torch.arange(view_count, device=device) + shifts) % view_count
            )
        views = views.float()
        if self.use_standardisation:
            views = self.standardise.train(self.training and not self.has_fixed_statistics)(views)
        if self.training and self.dropout:  # the same channels in every view of a shape
            samples = torch.rand(batch_size, 1, self.feature_count, device=device)
            mask = samples.ge_(self.dropout).div_(1 - self.dropout)
            views = views.mul_(mask) if self.use_standardisation else views * mask  # not on input
        if self.training and self.view_dropout:  # at least one view is kept
            samples = torch.rand(batch_size, view_count, 1, device=device)
            views = views * (samples >= samples.amax(1, keepdim=True).clamp(max=self.view_dropout))
        return self.head(views)
