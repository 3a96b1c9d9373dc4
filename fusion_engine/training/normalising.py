"""Batch normalisation over the rows of all ranks, for when each has only a few.

torch's SyncBatchNorm needs a GPU, and replaces layers, which loses whatever a subclass adds to them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.overrides import TorchFunctionMode

# From so many rows on, a rank's own statistics are as good, and cost no exchange in every layer.
# It is under 32 because a schedule trims its batches to one size.
ENOUGH_ROWS = 28


class SharedStatistics:
    """The batch normalisations among some modules."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        layers = (layer for layer in modules if isinstance(layer, nn.modules.batchnorm._BatchNorm))
        self.forwards = {
            layer: torch.compiler.disable(partial(_across_ranks, layer.forward))
            for layer in layers
            if "forward" not in vars(layer)
        }

    @contextmanager
    def used(self) -> Iterator[None]:
        """In the block, they train on every rank's rows. So all ranks must run the same ones."""
        for layer, forward in self.forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer in self.forwards:
                del vars(layer)["forward"]


def _across_ranks(forward: Callable[..., Any], *given: Any, **named: Any) -> Any:
    with _Sharing():
        return forward(*given, **named)


class _Sharing(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
        is_normalising = function is nn.functional.batch_norm and named["training"]
        return (_batch_norm if is_normalising else function)(*given, **named or {})


def _batch_norm(
    rows: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """As `torch.nn.functional.batch_norm` in training. Every rank has rows of the same shape."""
    values, ranks = rows.to(torch.promote_types(rows.dtype, torch.float32)), distributed.get_world_size()
    own_variance, own_mean = torch.var_mean(values, [0, *range(2, rows.ndim)], correction=0)
    own_mean = own_mean.double()  # The two terms of the variance below may nearly cancel.
    mean, square = _Summed.apply(torch.stack([own_mean, own_variance + own_mean.square()])) / ranks
    mean, variance = mean.to(values.dtype), (square - mean.square()).clamp_min(0).to(values.dtype)
    if running_mean is not None and running_var is not None:
        count = ranks * rows.numel() // rows.shape[1]
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * (count / (count - 1)), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    per_channel = (-1, *[1] * (rows.ndim - 2))
    normalised = (values - mean.view(per_channel)) * scale.view(per_channel)
    return (normalised if bias is None else normalised + bias.view(per_channel)).to(rows.dtype)


class _Summed(torch.autograd.Function):
    """The sum over ranks. Each rank's loss depends on it, so its gradient is summed too."""

    @staticmethod
    def forward(context: Any, own: Tensor) -> Tensor:
        total = own.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Summed.apply(gradient)
