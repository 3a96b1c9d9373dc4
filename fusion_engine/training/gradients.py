"""Averages gradients over the ranks after a backward pass.

DistributedDataParallel exchanges them during the pass, so a CUDA graph of it would hold the exchange too.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, distributed

# Fused optimisers are quickest on aligned memory.
_ALIGNMENT = 16


class SharedGradients:
    """Holds the gradients that some parameters have, at fixed addresses. All ranks must have the same."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        used = [parameter for parameter in parameters if parameter.grad is not None]
        dtypes = dict.fromkeys(parameter.dtype for parameter in used)
        self.buffers = [_gathered([one for one in used if one.dtype == dtype]) for dtype in dtypes]

    def average(self) -> None:
        for buffer in self.buffers:
            distributed.all_reduce(buffer)
            buffer.div_(distributed.get_world_size())

    def clear(self) -> None:
        torch._foreach_zero_(self.buffers)


def _gathered(parameters: list[Tensor]) -> Tensor:
    """Move the gradients into one buffer, each laid out like its parameter."""
    sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
    buffer = parameters[0].new_zeros(sum(sizes))
    for parameter, place in zip(parameters, buffer.split(sizes), strict=True):
        assert parameter.grad is not None
        strides = torch.empty_like(parameter).stride()
        parameter.grad = place.as_strided(parameter.shape, strides).copy_(parameter.grad)
    return buffer
