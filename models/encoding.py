"""Run a backbone in inference mode, and cache its output for each shape.

An encoder is a module that maps (n, H, W[, 3]) pixels in [0, 255] to (n, encoder.width) features.
It may also define:

- `list_layer_parameters()`, which returns one list per layer, from the input on, for `layer_decay`;
- `split_frozen_prefix()`, which returns None or two modules whose composition is the encoder. The
  first is frozen, and returns (n, its `width`) activations;
- `is_capturable`, true if it has deterministic CUDA kernels and never synchronises with the host.
"""

import math
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .batches import BatchReader
from .determinism import deterministic_mode


def iter_features(
    reader: BatchReader, rows: np.ndarray, encoder: nn.Module | None = None
) -> Iterator[Tensor]:
    """Yield (block, V, D) features of `rows`. On CUDA, `encoder` runs in float16."""
    for block in reader.iter_blocks(rows):
        if encoder is not None:
            autocast = torch.autocast("cuda", torch.float16, enabled=block.is_cuda)
            with torch.no_grad(), deterministic_mode(0, block.device), autocast:
                block = encoder.eval()(block.flatten(0, 1)).unflatten(0, block.shape[:2])
        yield block


class EncodedArray:
    """The (shapes, V, encoder.width) float16 outputs of a constant `encoder`.

    A row is computed on first access and stored in an anonymous temporary file in `directory`.
    """

    dtype = np.dtype(np.float16)

    def __init__(self, reader: BatchReader, encoder: Any, directory: Path | None = None) -> None:
        self.reader, self.encoder = reader, encoder
        self.shape = (*reader.inputs.shape[:2], encoder.width)
        self._offsets = np.full(self.shape[0], -1)  # of each row in the file; -1 if not computed
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._lock = threading.RLock()
        weakref.finalize(self, self._file.close)

    def compute_rows(self, rows: np.ndarray) -> None:
        """Compute those of `rows` that are not stored yet, in ascending order."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self._lock:
            missing = np.unique(rows[self._offsets[rows] < 0])
            start = self._file.seek(0, 2)
            for block in iter_features(self.reader, missing, self.encoder):
                self._file.write(block.half().contiguous().cpu().numpy())
            self._offsets[missing] = start + row_bytes * np.arange(len(missing))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        with self._lock:
            self.compute_rows(rows)
            for destination, offset in zip(batch, self._offsets[rows].tolist(), strict=True):
                self._file.seek(offset)
                self._file.readinto(destination)
        return batch
