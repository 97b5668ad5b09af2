"""Replay a forward and backward pass as a CUDA graph, which launches all its kernels at once."""

from collections.abc import Callable

import torch
from torch import Tensor

WARMUP_CALL_COUNT = 12  # until kernels are loaded and `layers.BatchNorm` has its final momentum


class GraphedFunction:
    """Call `function` directly at first, then capture and replay it, with identical results.

    Its arguments must keep their shapes. A replay overwrites the tensors that the captured call
    created: its result, and the gradients of parameters.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function, self.call_count = function, 0
        self.stream, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Tensor) -> Tensor:
        self.call_count += 1
        if self.call_count <= WARMUP_CALL_COUNT:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.function(*arguments)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if self.call_count == WARMUP_CALL_COUNT + 1:
            self.arguments = [argument.clone() for argument in arguments]
            # "thread_local" lets the prefetching threads allocate during the capture.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.result = self.function(*self.arguments)
        for destination, argument in zip(self.arguments, arguments, strict=True):
            destination.copy_(argument)
        self.graph.replay()
        return self.result
