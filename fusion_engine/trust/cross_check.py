"""Finds the view that is at odds with the rest, by its class and by what views of one sample share."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

import torch
from torch import Tensor, nn

from fusion_engine.components import Opinions
from fusion_engine.components.dissent import dissent
from fusion_engine.opinion import Opinion
from fusion_engine.trust.coherence import Coherence
from fusion_engine.trust.scales import best_scales, surprise

# The odds, before looking, that one view of a sample sees something else.
_SUSPICION = 0.05


class CrossCheck(nn.Module):
    """honesty: (L, V, 1, 1) the scales at which L learners' opinions of a view add up to an honest one."""

    honesty: Tensor

    def __init__(self, widths: Mapping[str, int], learners: int) -> None:
        super().__init__()
        self.coherence = Coherence(widths)
        self.register_buffer("honesty", torch.full((learners, len(widths), 1, 1), 1 / learners))

    def pooled(self, opinions: Sequence[Opinions], trust: Tensor) -> Opinion:
        """Return one opinion for each view (V, B, K), scaled by its trust (V, B)."""
        scaled = (each.views.weight * scale for each, scale in zip(opinions, self.honesty, strict=True))
        return Opinion(reduce(add, scaled) * trust.unsqueeze(-1))

    def forward(self, views: Opinion, trust: Tensor, coherence: Tensor) -> Tensor:
        """Return the chance (V, B) that each of the pooled views is the one at odds with the others."""
        # A view's pairs largely repeat each other, so they add up to less than their sum.
        belonging = (coherence * trust.T).sum(-1) * trust * (trust.sum(0) - 1).clamp_min(1).rsqrt()
        return dissent(views, _SUSPICION * (-belonging).clamp_max(30).exp())

    def fit_honesty(self, views: Tensor, trust: Tensor, targets: Tensor) -> None:
        """views: (L, V, N, K) the weights of held-out opinions."""

        def loss(scale: Tensor) -> Tensor:
            return (surprise((views * scale).sum(0), targets) * trust).sum()

        self.honesty.copy_(best_scales(loss, self.honesty, len(targets)))
