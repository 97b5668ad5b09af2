"""Temperature scaling of probabilities."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the maximum a posteriori temperature in [1/4, 4], under a prior centred on 1."""
    candidates = torch.linspace(-2, 2, 81, dtype=torch.float64) * torch.tensor(2.0).log()
    losses = [
        cross_entropy(logits.double() / log.exp(), labels, reduction="sum") + 2 * log**2
        for log in candidates
    ]
    return round(float(candidates[torch.stack(losses).argmin()].exp()), 4)
