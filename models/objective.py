"""The forward pass of training, from a batch of inputs to its loss."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from .augmentation import ViewSampler
from .head import HeadOutput
from .heads.layers import BatchNorm, select_views
from .network import HeadNetwork, normalise_cameras
from .settings import TrainingSettings

CONTRAST_TEMPERATURE = 0.2


class Objective(nn.Module):
    """`network`, the `encoder` that feeds it, and the modules that only training uses."""

    def __init__(
        self,
        network: HeadNetwork,
        encoder: nn.Module | None,
        class_count: int,
        settings: TrainingSettings,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.network, self.encoder, self.settings = network, encoder, settings
        self.sampler = ViewSampler(normalise_cameras(network.cameras), settings)
        self.view_classifier = None
        self.autocast_dtype = None
        if encoder is not None and settings.mixed_precision:
            self.autocast_dtype = select_autocast_dtype(device)
        if encoder is not None and settings.view_loss:
            width = network.feature_count
            self.view_classifier = nn.Sequential(BatchNorm(width), nn.Linear(width, class_count))
        self.to(device)

    def forward(self, inputs: Tensor) -> tuple[HeadOutput, Tensor]:
        """Return the head's output, and the (batch, k, D) features of the selected views."""
        if self.encoder is None:
            return self.network(inputs), inputs
        views, sources = self.sampler(inputs)
        dtype = self.autocast_dtype
        with torch.autocast(views.device.type, dtype, dtype is not None, cache_enabled=False):
            features = self.encoder(views.flatten(0, 1)).float().unflatten(0, views.shape[:2])
        # Heads need the whole rig, so an omitted view takes the nearest selected view's features.
        rig_features = features if sources is None else select_views(features, sources)
        return self.network(rig_features), features

    def compute_loss(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the accuracy of a batch."""
        (output, features), settings = self(inputs), self.settings
        loss = cross_entropy(output.logits, labels, label_smoothing=settings.smoothing)
        if output.view_logits is not None:
            loss = loss + self._compute_view_loss(output.view_logits, labels)
        if self.view_classifier is not None:
            view_logits = self.view_classifier(features)
            loss = loss + settings.view_loss * self._compute_view_loss(view_logits, labels)
        if settings.contrast:
            loss = loss + settings.contrast * compute_contrastive_loss(output.descriptor, labels)
        return loss, (output.logits.argmax(1) == labels).float().mean()

    def _compute_view_loss(self, view_logits: Tensor, labels: Tensor) -> Tensor:
        targets = labels[:, None].expand(view_logits.shape[:2]).flatten()
        smoothing = self.settings.smoothing
        return cross_entropy(view_logits.flatten(0, 1), targets, label_smoothing=smoothing)


def select_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return bfloat16 if the hardware implements it, float16 on other GPUs, and otherwise None."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    has_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if has_bfloat16 else None


def compute_contrastive_loss(descriptors: Tensor, labels: Tensor) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al., 2020) within the batch."""
    normalised = normalize(descriptors - descriptors.mean(0), eps=1e-6)
    diagonal = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    similarities = (normalised @ normalised.T / CONTRAST_TEMPERATURE).masked_fill(diagonal, -1e4)
    positives = (labels[:, None] == labels) & ~diagonal
    log_likelihoods = (similarities.log_softmax(1) * positives).sum(1)
    return -(log_likelihoods / positives.sum(1).clamp(min=1)).mean()
