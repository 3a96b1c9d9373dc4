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

SUSPICION = 0.15
# The share of healthy rows on which a view may be outvoted wrongly, beyond those on which it is rightly.
_FALSE_ALARMS = 0.005


class CrossCheck(nn.Module):
    """honesty: (L, V, 1, 1) the scales at which L learners' opinions of a view add up to an honest one.

    suspicion: (V, 1) the odds, before looking, that each view sees something else than the rest.
    """

    honesty: Tensor
    suspicion: Tensor

    def __init__(self, widths: Mapping[str, int], learners: int) -> None:
        super().__init__()
        self.coherence = Coherence(widths)
        self.register_buffer("honesty", torch.full((learners, len(widths), 1, 1), 1 / learners))
        self.register_buffer("suspicion", torch.full((len(widths), 1), SUSPICION))

    def pooled(self, opinions: Sequence[Opinions]) -> Opinion:
        """Return one opinion for each view (V, B, K)."""
        scaled = (each.views.weight * scale for each, scale in zip(opinions, self.honesty, strict=True))
        return Opinion(reduce(add, scaled))

    def forward(self, views: Opinion, trust: Tensor, coherence: Tensor) -> Tensor:
        """Return the chance (V, B) that each of the pooled views is the one at odds with the others."""
        # A view's pairs largely repeat each other, so they add up to less than their sum.
        belonging = (coherence * trust.T).sum(-1) * trust * (trust.sum(0) - 1).clamp_min(1).rsqrt()
        return dissent(
            Opinion(views.weight * trust.unsqueeze(-1)), self.suspicion * (-belonging).clamp_max(30).exp()
        )

    def fit_honesty(self, views: Tensor, trust: Tensor, targets: Tensor) -> None:
        """views: (L, V, N, K) the weights of held-out opinions."""

        def losses(scale: Tensor) -> Tensor:
            return (surprise((views * scale).sum(0), targets) * trust).sum(0)

        learner, view = torch.meshgrid(*map(torch.arange, views.shape[:2]), indexing="ij")
        ties = [(0 * view, 1.5), (learner, 0.7), (view, 0.5), (view + views.shape[1] * learner, 0.2)]
        start = torch.full_like(self.honesty, 1 / len(views))
        self.honesty.copy_(best_scales(losses, start, len(targets), ties))

    def fit_suspicion(self, views: Opinion, trust: Tensor, coherence: Tensor, targets: Tensor) -> None:
        """Suspect a view less, as long as the others would often outvote it where it alone is right."""
        heard = views.weight * trust.unsqueeze(-1)
        others = heard.sum(0) - heard
        at_stake = (views.weight.argmax(-1) == targets).float() - (others.argmax(-1) == targets).float()
        self.suspicion.fill_(SUSPICION)
        for _ in range(12):
            lost = self(views, trust, coherence) * at_stake
            # A standard error's grace keeps a few unlucky rows from turning the check off.
            wronged = lost.sum(1) - lost.square().sum(1).sqrt() > _FALSE_ALARMS * len(targets)
            if not wronged.any():
                break
            self.suspicion[wronged] /= 10
