"""`outputs.safetensors`: the descriptor and the predictions of each shape of an artifact."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from .artifact import Artifact

OUTPUTS_FILE = "outputs.safetensors"


def save_outputs(directory: Path, **arrays: np.ndarray | None) -> None:
    tensors = {name: array for name, array in arrays.items() if array is not None}
    (directory / OUTPUTS_FILE).write_bytes(save(tensors))


def load_outputs(artifact: Artifact) -> dict[str, np.ndarray]:
    return load_file(artifact.get_file(OUTPUTS_FILE))
