"""The training loop. It is the same on every device, with or without a backbone."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.errors import MvpipeError
from .batches import BatchReader
from .checkpoint import Checkpoint
from .cuda_graph import GraphedFunction
from .determinism import deterministic_mode
from .objective import Objective
from .optimisation import WeightAverage, compute_rate_factor, create_optimiser
from .sampling import sample_epoch

CHECK_INTERVAL = 32  # steps; reading the loss synchronises with the GPU

type ProgressCallback = Callable[[int, int], None]  # (completed steps, total steps)


class Trainer:
    """Minimise `objective` on `train_rows`. With `use_cuda_graph`, steps are replayed."""

    def __init__(
        self,
        objective: Objective,
        reader: BatchReader,
        labels: np.ndarray,
        train_rows: np.ndarray,
        validation_rows: np.ndarray,
        seed: int,
        use_cuda_graph: bool,
    ) -> None:
        self.objective, self.reader, self.labels, self.seed = objective, reader, labels, seed
        self.train_rows, self.validation_rows = train_rows, validation_rows
        self.device, self.use_cuda_graph = reader.device, use_cuda_graph
        self.settings = settings = objective.settings
        self.batch_size = min(settings.batch_size, max(2, len(train_rows)))
        min_steps = max(len(train_rows) / self.batch_size, settings.min_steps / settings.epochs)
        self.steps_per_epoch = math.ceil(min_steps)
        self.step_count = settings.epochs * self.steps_per_epoch

        self.optimiser = create_optimiser(objective, objective.encoder, settings)
        is_float16 = objective.autocast_dtype == torch.float16
        self.scaler = torch.GradScaler("cuda", init_scale=1024.0, enabled=is_float16)
        self.average = WeightAverage(objective, self.step_count, settings.weight_averaging)

    def run_epochs(
        self,
        checkpoint_directory: Path | None = None,
        run_hash: str = "",
        progress: ProgressCallback | None = None,
    ) -> list[dict[str, Any]]:
        """Return the metrics of each epoch, including those restored from a checkpoint."""
        history, checkpoint = [], None
        if checkpoint_directory is not None:
            modules = nn.ModuleList([self.objective, self.average])
            checkpoint = Checkpoint(
                checkpoint_directory, run_hash, modules, self.optimiser, self.scaler
            )
            history = checkpoint.restore_state()
        compute_gradients = self._compute_gradients
        if self.use_cuda_graph:
            compute_gradients = GraphedFunction(compute_gradients, self.device)

        for epoch in range(len(history), self.settings.epochs):
            metrics = self._train_epoch(epoch, compute_gradients, progress)
            if epoch + 1 == self.settings.epochs:
                self.average.copy_to_model()
            history.append({"epoch": epoch + 1, **metrics, **self._validate_model(epoch)})
            if checkpoint:
                checkpoint.save_state(history)
        self.objective.eval().zero_grad()
        return history

    @torch.enable_grad()
    def _train_epoch(
        self,
        epoch: int,
        compute_gradients: Callable[..., Tensor],
        progress: ProgressCallback | None,
    ) -> dict[str, float]:
        rng = np.random.default_rng([self.seed, epoch])  # a resumed run samples identically
        train_labels, step_count = self.labels[self.train_rows], self.steps_per_epoch
        indices = sample_epoch(
            train_labels, step_count, self.batch_size, self.settings.balance, rng
        )
        batches = self.reader.iter_batches(self.train_rows[indices])
        targets = torch.from_numpy(train_labels[indices]).to(self.device)
        totals = torch.zeros(2, device=self.device)
        self.objective.train()
        for step, batch in enumerate(zip(batches, targets, strict=True), epoch * step_count):
            rate_factor = compute_rate_factor(self.settings, step, step_count)
            for group in self.optimiser.param_groups:
                group["lr"] = group["peak_lr"] * rate_factor
            with deterministic_mode(int(rng.integers(2**62)), self.device, self.use_cuda_graph):
                totals += compute_gradients(*batch)
            self.scaler.step(self.optimiser)
            self.scaler.update()
            self.average.accumulate_step(step)
            if step % CHECK_INTERVAL == 0:
                require_finite(epoch, totals)
            if progress:
                progress(step + 1, self.step_count)
        require_finite(epoch, totals, *self.objective.network.parameters())
        return dict(zip(("loss", "accuracy"), (totals / step_count).tolist(), strict=True))

    def _compute_gradients(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Replace the gradient of each parameter, and return [loss, accuracy]."""
        self.optimiser.zero_grad()
        loss, accuracy = self.objective.compute_loss(inputs, labels)
        self.scaler.scale(loss).backward()
        return torch.stack([loss.detach(), accuracy])

    @torch.no_grad()
    def _validate_model(self, epoch: int) -> dict[str, float | None]:
        if len(self.validation_rows) == 0:
            return {"validation_loss": None, "validation_accuracy": None}
        self.objective.eval()
        # With `views_per_step`, the constant seed selects the same views in every epoch.
        with deterministic_mode(0, self.device):
            blocks = self.reader.iter_blocks(self.validation_rows)
            logits = torch.cat([self.objective(block)[0].logits for block in blocks]).cpu()
        require_finite(epoch, logits)
        targets = torch.from_numpy(self.labels[self.validation_rows])
        return {
            "validation_loss": float(nn.functional.cross_entropy(logits, targets)),
            "validation_accuracy": float((logits.argmax(1) == targets).double().mean()),
        }


def require_finite(epoch: int, *tensors: Tensor) -> None:
    if not torch.stack([tensor.detach().sum() for tensor in tensors]).isfinite().all():
        raise MvpipeError(
            f"Training diverged to NaN in epoch {epoch + 1}, so no model was saved. Lower "
            "--set learning_rate=VALUE, or check that the features are finite."
        )
