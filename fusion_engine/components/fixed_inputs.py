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
    values = probe_values(count, *view.shape)
    if view.kind == "depth":
        return (2000 * values + 1500).relu().round()
    return (127 * values + 127).to(torch.uint8) if view.is_image else 3 * values
