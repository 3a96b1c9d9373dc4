"""Finds the scales at which opinions best predict held-out rows."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def surprise(scores: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy (..., N), as if one row had been wrong, so that scales stay finite."""
    shape = scores.shape[:-1]
    flat = scores.flatten(0, -2), targets.expand(shape).flatten()
    return cross_entropy(*flat, reduction="none", label_smoothing=1 / (len(targets) + 2)).view(shape)


def best_scales(loss: Callable[[Tensor], Tensor], like: Tensor, rows: int) -> Tensor:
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
