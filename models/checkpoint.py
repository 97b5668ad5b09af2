"""The training state after an epoch, stored in one file so that it is replaced atomically."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ..data.files import PARTIAL_SUFFIX, atomic_write, hash_bytes, hash_json, remove_path

LARGE_STATE_BYTES = 16 << 20
LARGE_STATE_INTERVAL = 60  # seconds between checkpoints of more weights than that


def copy_state_to_cpu(module: nn.Module) -> dict[str, Tensor]:
    """Return the state dict as safetensors requires it: contiguous, with no shared storage."""
    return {
        key: value.to("cpu", copy=True).contiguous() for key, value in module.state_dict().items()
    }


class Checkpoint:
    """`run_hash` identifies the training run, so that no other run's checkpoint is restored."""

    def __init__(
        self,
        directory: Path,
        run_hash: str,
        modules: nn.Module,
        optimiser: torch.optim.Optimizer,
        scaler: torch.GradScaler,
    ) -> None:
        self.path, self.run_hash = directory / "checkpoint.safetensors", run_hash
        self.modules, self.optimiser, self.scaler = modules, optimiser, scaler
        is_large = sum(value.nbytes for value in modules.parameters()) > LARGE_STATE_BYTES
        self.min_interval = LARGE_STATE_INTERVAL if is_large else 0
        self.last_save_time = time.monotonic()

    def save_state(self, history: list[dict[str, Any]]) -> None:
        """Write the checkpoint, unless less than `min_interval` has passed since the last one."""
        if time.monotonic() - self.last_save_time < self.min_interval:
            return
        weights = copy_state_to_cpu(self.modules)
        tensors = {f"weights/{key}": value for key, value in weights.items()}
        for index, slots in self.optimiser.state_dict()["state"].items():
            for key, value in slots.items():
                if value is not None:
                    tensors[f"{index}/{key}"] = value.cpu().contiguous()
        state = json.dumps({"history": history, "scaler": self.scaler.state_dict()})
        metadata = {"state": state, "checksum": self._compute_checksum(state, tensors)}
        with atomic_write(self.path) as temporary:
            temporary.write_bytes(save(tensors, metadata))
        self.last_save_time = time.monotonic()

    def restore_state(self) -> list[dict[str, Any]]:
        """Return the history, which is empty if the file is missing, corrupt or another run's."""
        for partial_file in self.path.parent.glob(f".*{PARTIAL_SUFFIX}"):
            remove_path(partial_file)
        try:
            with safe_open(self.path, "pt") as file:
                names, metadata = file.keys(), file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in names}
        except (FileNotFoundError, SafetensorError):
            return []
        if metadata.get("checksum") != self._compute_checksum(metadata.get("state", ""), tensors):
            return []

        groups: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            group, _, key = name.partition("/")
            groups.setdefault(group, {})[key] = tensor
        self.modules.load_state_dict(groups.pop("weights"))
        slots = {int(index): values for index, values in groups.items()}
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": slots})
        for parameter, values in self.optimiser.state.items():
            for key, value in values.items():
                if value.ndim == 4:  # fused optimisers require the parameter's memory format
                    values[key] = torch.empty_like(parameter).copy_(value)
        state = json.loads(metadata["state"])
        self.scaler.load_state_dict(state["scaler"])
        return state["history"]

    def _compute_checksum(self, state: str, tensors: dict[str, Tensor]) -> str:
        digests = {
            name: [str(data.dtype), data.shape, hash_bytes(data.ravel().view(torch.uint8).numpy())]
            for name, data in tensors.items()
        }
        return hash_json([self.run_hash, state, digests])
