"""Fixed inputs on which a module shows what it does."""

from math import prod

import torch
from torch import Tensor

from fusion_engine.data.views import ViewSpec


def probe_values(*shape: int) -> Tensor:
    """Return scattered float32 values in [-1, 1]. No generator draws them, so every machine gets the same."""
    counts = torch.arange(1, prod(shape) + 1)
    return ((counts * 7919 + counts.square() % 10_007) % 2001 / 1000 - 1).reshape(shape)


def probe_rows(view: ViewSpec, count: int) -> Tensor:
    """Return `count` rows of a view, as an encoder gets them."""
    middle, swing = view.traits.sample_range
    values = swing * probe_values(count, *view.shape) + middle
    if view.traits.dtype == "uint8":
        return values.to(torch.uint8)
    return values.relu().round() if view.traits.dtype else values
