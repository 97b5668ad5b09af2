"""The optimiser, the learning rate schedule and weight averaging."""

import math
from typing import Any

import torch
from torch import nn
from torch.optim.swa_utils import get_swa_multi_avg_fn

from .settings import TrainingSettings

WARMUP_FRACTION = 0.15  # of the steps of the one-cycle schedule


def create_optimiser(
    model: nn.Module, encoder: Any, settings: TrainingSettings
) -> torch.optim.Optimizer:
    """Optimise `model`, which contains `encoder`, if any. Each group has a `peak_lr`."""
    rates = dict.fromkeys(model.parameters(), settings.learning_rate)
    if encoder is not None:
        backbone_rate = settings.learning_rate * settings.backbone_rate_factor
        rates |= dict.fromkeys(encoder.parameters(), backbone_rate)
        layers = getattr(encoder, "list_layer_parameters", list)()
        for depth, parameters in enumerate(reversed(layers)):
            rates |= dict.fromkeys(parameters, backbone_rate * settings.layer_decay**depth)
    parameters_by_rate: dict[float, list[nn.Parameter]] = {}
    for parameter, rate in rates.items():
        if parameter.requires_grad:
            parameters_by_rate.setdefault(rate, []).append(parameter)
    groups = [{"params": values, "peak_lr": rate} for rate, values in parameters_by_rate.items()]
    decay = settings.weight_decay
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, weight_decay=decay)
    adam_class = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return adam_class(groups, betas=(settings.momentum, 0.999), weight_decay=decay, fused=True)


def compute_rate_factor(settings: TrainingSettings, step: int, steps_per_epoch: int) -> float:
    """Return the learning rate at the zero-based `step`, as a fraction of the peak rate."""
    if settings.schedule == "constant":
        return 1.0
    if settings.schedule == "step":
        return settings.step_factor ** (step // steps_per_epoch // settings.step_epochs)
    progress = (step + 0.5) / (settings.epochs * steps_per_epoch)
    if progress < WARMUP_FRACTION:
        return progress / WARMUP_FRACTION
    return (1 + math.cos(math.pi * (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))) / 2


class WeightAverage(nn.Module):
    """The mean of `model`'s trained parameters and running statistics over a run's last steps."""

    def __init__(self, model: nn.Module, step_count: int, fraction: float) -> None:
        super().__init__()
        self.first_step = step_count - round(fraction * step_count)
        self.sources = []
        if self.first_step < step_count:
            self.sources += [value.detach() for value in model.parameters() if value.requires_grad]
            self.sources += [value for name, value in model.named_buffers() if ".running_" in name]
        for index, source in enumerate(self.sources):
            self.register_buffer(str(index), source.clone())

    def accumulate_step(self, step: int) -> None:
        if step >= self.first_step:
            get_swa_multi_avg_fn()(list(self.buffers()), self.sources, step - self.first_step)

    def copy_to_model(self) -> None:
        for source, average in zip(self.sources, self.buffers(), strict=True):
            source.copy_(average)
