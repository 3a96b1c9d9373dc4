"""How far to believe each view, and which one is at odds with the rest."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fusion_engine.components import Rule
from fusion_engine.components.dissent import dissent
from fusion_engine.opinion import Opinion

# The odds, before looking, that one view of a sample sees something else.
_SUSPICION = 0.05


class Weighing(nn.Module):
    """Scales opinions by what they proved worth on held-out rows. Unfitted, it changes nothing.

    alone: (V,) makes each view's opinion honest by itself, for judging conflict.
    together: (voices,) each voice's say in the fusion, where views repeat each other.
    """

    alone: Tensor
    together: Tensor

    def __init__(self, views: int, voices: int) -> None:
        super().__init__()
        self.register_buffer("alone", torch.ones(views, 1, 1))
        self.register_buffer("together", torch.ones(voices, 1, 1))

    def dissent(self, views: Opinion, trust: Tensor, coherence: Tensor) -> Tensor:
        """Return the chance (V, B) that each view is the one at odds with the others.

        It weighs their classes, and the `coherence` (V, B, V) of their readings.
        """
        # A view's pairs largely repeat each other, so they add up to less than their sum.
        belonging = (coherence * trust.T).sum(-1) * trust * (trust.sum(0) - 1).clamp_min(1).rsqrt()
        honest = Opinion(views.weight * (self.alone * trust.unsqueeze(-1)))
        return dissent(honest, _SUSPICION * (-belonging).clamp_max(30).exp())

    def forward(self, voices: Opinion) -> Opinion:
        return Opinion(voices.weight * self.together)

    def fit_alone(self, views: Opinion, trust: Tensor, targets: Tensor) -> None:
        def loss(scale: Tensor) -> Tensor:
            return (_surprise(views.weight * scale, targets) * trust).sum()

        self.alone.copy_(_best_scales(loss, self.alone, len(targets)))

    def fit_together(self, voices: Opinion, rule: Rule, targets: Tensor) -> None:
        def loss(scale: Tensor) -> Tensor:
            return _surprise(rule(Opinion(voices.weight * scale)).log_concentration, targets).sum()

        self.together.copy_(_best_scales(loss, self.together, len(targets)))


def _surprise(scores: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy (..., N), as if one row had been wrong, so that scales stay finite."""
    shape = scores.shape[:-1]
    flat = scores.flatten(0, -2), targets.expand(shape).flatten()
    return cross_entropy(*flat, reduction="none", label_smoothing=1 / (len(targets) + 2)).view(shape)


def _best_scales(loss: Callable[[Tensor], Tensor], like: Tensor, rows: int) -> Tensor:
    """Return the positive scales that minimise `loss`, drawn together where the rows say little."""
    logs = torch.zeros_like(like, requires_grad=True)
    optimiser = torch.optim.LBFGS([logs], max_iter=12, tolerance_change=1e-4, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        pull = 2 * (logs - logs.mean()).square().sum() + 0.5 * logs.mean().square()
        total = (loss(logs.clamp(-6, 4).exp()) + pull) / rows
        total.backward()
        return total

    optimiser.step(closure)
    return logs.detach().clamp(-6, 4).exp()
