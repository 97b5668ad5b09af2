"""Read batches from an array that may be on disk or compressed, and deliver them on a device."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

# The limits of an inference block, in views and in array elements. They are constants, because
# rounding depends on the block size.
CPU_BLOCK_LIMITS = 1536, 64 * 224 * 224
CPU_PIXEL_LIMIT = 5 * 224 * 224  # larger activations are mapped anew, which doubles the time
CUDA_BLOCK_LIMITS = 4096, 384 * 224 * 224
PREFETCH_THREAD_COUNT = min(8, os.cpu_count() or 1)


class BatchReader:
    """`inputs` has `shape` (shapes, V, ...) and `dtype`, and accepts sorted row indices."""

    def __init__(self, inputs: Any, device: torch.device) -> None:
        self.inputs, self.device = inputs, device
        self.resident: Tensor | None = None
        max_views, max_elements = CUDA_BLOCK_LIMITS if device.type == "cuda" else CPU_BLOCK_LIMITS
        if device.type == "cpu" and inputs.dtype == np.uint8:
            max_elements = CPU_PIXEL_LIMIT
        view_count = min(max_views, max_elements // math.prod(inputs.shape[2:]))
        self.block_size = max(1, view_count // inputs.shape[1])

    def preload_to_device(self) -> None:
        """Copy all inputs to a CUDA device if they need less than half of its free memory."""
        if self.device.type != "cuda":
            return
        shape = tuple(self.inputs.shape)
        byte_count = math.prod(shape) * np.dtype(self.inputs.dtype).itemsize
        if byte_count < torch.cuda.mem_get_info(self.device)[0] / 2:
            dtype = self._read_rows(np.arange(1)).dtype
            resident = torch.empty(shape, dtype=dtype, device=self.device)
            blocks = self.iter_blocks(np.arange(shape[0]))
            for destination, block in zip(resident.split(self.block_size), blocks, strict=True):
                destination.copy_(block)
            self.resident = resident

    def iter_blocks(self, rows: np.ndarray) -> Iterator[Tensor]:
        """Yield `rows` in blocks of `block_size`."""
        starts = range(0, len(rows), self.block_size)
        return self.iter_batches(rows[start : start + self.block_size] for start in starts)

    def iter_batches(self, row_batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Yield the inputs of each array of rows, without synchronising with a CUDA device."""
        if self.resident is not None:
            for rows in row_batches:
                indices = torch.tensor(rows).pin_memory().to(self.device, non_blocking=True)
                yield self.resident[indices]
        elif self.device.type == "cuda":
            for batch in self._prefetch_batches(row_batches):
                yield batch.to(self.device, non_blocking=True)
        else:
            for rows in row_batches:
                yield self._read_rows(rows).to(self.device)

    def _prefetch_batches(self, row_batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(PREFETCH_THREAD_COUNT) as executor:
            pending = deque()
            for rows in row_batches:
                pending.append(executor.submit(lambda r: self._read_rows(r).pin_memory(), rows))
                if len(pending) > PREFETCH_THREAD_COUNT:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _read_rows(self, rows: np.ndarray) -> Tensor:
        unique, inverse = np.unique(rows, return_inverse=True)
        batch = np.asarray(self.inputs[unique])
        if not np.array_equal(unique, rows):
            batch = batch[inverse]
        return torch.from_numpy(np.require(batch, requirements=["C", "W"]))
