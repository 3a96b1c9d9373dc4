"""Rules that pool the views' evidence."""

from typing import ClassVar

import torch
from torch import Tensor

from fusion_engine.components import Rule
from fusion_engine.opinion import Opinion


def _pooled(weight: Tensor, divisor: Tensor | float) -> Opinion:
    """Return the opinion with the views' summed evidence over `divisor`, never forming that evidence."""
    peak = weight.detach().amax(0)
    scaled_evidence = -torch.exp(weight - peak) * torch.expm1(-weight)
    return Opinion((peak + torch.log1p(torch.expm1(-peak) + scaled_evidence.sum(0) / divisor)).clamp_min(0))


class Cumulative(Rule):
    """Adds the views' evidence, as for independent observations."""

    name: ClassVar[str] = "cumulative"

    def __call__(self, opinions: Opinion) -> Opinion:
        return _pooled(opinions.weight, 1.0)


class Average(Rule):
    """Takes the mean evidence of the views that are present (RCML's rule, in any view order)."""

    name: ClassVar[str] = "average"

    def __call__(self, opinions: Opinion) -> Opinion:
        present = (opinions.weight.amax(-1, keepdim=True) > 0).to(opinions.weight.dtype)
        return _pooled(opinions.weight, present.sum(0).clamp_min(1))
