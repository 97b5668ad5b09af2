"""Select and augment the views of a batch of shapes, on the device that holds them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from .heads.cameras import compute_camera_distances, find_mirror_permutation
from .settings import TrainingSettings

# At `augment_strength=1`. Factors are log-uniform, and these are bounds on their logarithms.
MAX_LOG_SCALE = 0.1  # biased towards shrinking, since a rendered shape almost fills its view
MAX_LOG_STRETCH = 0.1
MAX_LOG_BRIGHTNESS = 0.2
MAX_SHIFT = 0.04  # as a fraction of the view's width


class ViewSampler(nn.Module):
    """Select `views_per_step` views of each shape and, in training mode, augment them."""

    camera_distances: Tensor
    mirror_permutation: Tensor

    def __init__(self, cameras: Tensor, settings: TrainingSettings) -> None:
        super().__init__()
        self.settings = settings
        self.sample_size = min(settings.views_per_step or len(cameras), len(cameras))
        distances = compute_camera_distances(cameras).fill_diagonal_(-1)
        self.register_buffer("camera_distances", distances)
        self.register_buffer("mirror_permutation", find_mirror_permutation(cameras))

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return (batch, k, ...) of the (batch, V, ...) `views`, and `sources` if k < V.

        `sources` is (batch, V): for each camera, the index of the nearest selected view.
        """
        (batch_size, view_count), device = views.shape[:2], views.device
        cameras, sources = torch.arange(view_count, device=device).expand(batch_size, -1), None
        if self.sample_size < view_count:
            cameras = torch.rand(cameras.shape, device=device).argsort(1)[:, : self.sample_size]
            sources = self.camera_distances[cameras].argmin(1)
        shapes = torch.arange(batch_size, device=device)[:, None]
        if not (self.training and self.settings.augment):
            return (views if sources is None else views[shapes, cameras]), sources

        # A mirrored shape's view is the flipped view from the mirrored camera.
        probability = 0.5 if self.settings.augment_mirror else 0
        is_mirrored = torch.rand(batch_size, 1, device=device) < probability
        cameras = torch.where(is_mirrored, self.mirror_permutation[cameras], cameras)
        strength = self.settings.augment_strength
        return augment_views(views[shapes, cameras], is_mirrored, strength), sources


def augment_views(views: Tensor, is_mirrored: Tensor, strength: float) -> Tensor:
    """Randomly scale, stretch, shift and brighten (batch, k, H, W[, 3]) `views`; return floats.

    `is_mirrored` is (batch, 1). The stretch is shared by a shape's views, like a change of its
    height. torchvision's transforms use one set of parameters per call, so this builds the grid.
    """
    (batch_size, view_count, height, width), device = views.shape[:4], views.device
    noise = strength * (2 * torch.rand(5, batch_size, view_count, 1, device=device) - 1)
    log_scale = MAX_LOG_SCALE * (noise[0] - strength / 2)
    log_stretch = MAX_LOG_STRETCH * noise[1, :, :1]
    direction = torch.where(is_mirrored, -1.0, 1.0)[..., None]

    # The source coordinates, in [-1, 1], of each output column and row.
    x = (2 * torch.arange(width, device=device) + 1) / width - 1
    y = (2 * torch.arange(height, device=device) + 1) / height - 1
    x = direction * x * (log_stretch / 2 - log_scale).exp() + 2 * MAX_SHIFT * noise[2]
    y = y * (-log_stretch / 2 - log_scale).exp() + 2 * MAX_SHIFT * noise[3]
    grid = torch.stack(torch.broadcast_tensors(x[:, :, None], y[..., None]), -1).flatten(0, 1)

    pixels = views.reshape(-1, height, width, views[0, 0, 0, 0].numel()).permute(0, 3, 1, 2)
    # Border padding continues the background, whatever its colour.
    pixels = grid_sample(pixels.float(), grid, padding_mode="border", align_corners=False)
    pixels *= (MAX_LOG_BRIGHTNESS * noise[4]).exp().reshape(-1, 1, 1, 1)
    return pixels.clamp_(max=255).permute(0, 2, 3, 1).reshape(views.shape)
