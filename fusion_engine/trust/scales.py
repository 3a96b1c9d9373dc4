"""Finds the scales at which opinions best predict held-out rows."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

_MOST_STEPS, _SETTLED = 25, 0.2
_LEAST_LOG, _MOST_LOG = -8, 4


def surprise(scores: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy (..., N), as if one row had been wrong, so that scales stay finite."""
    doubt = 1 / (len(targets) + 2)
    true = scores.gather(-1, targets.expand(scores.shape[:-1]).unsqueeze(-1)).squeeze(-1)
    return scores.logsumexp(-1) - (1 - doubt) * true - doubt * scores.mean(-1)


def best_scales(
    losses: Callable[[Tensor], Tensor], start: Tensor, rows: int, ties: Sequence[tuple[Tensor, float]]
) -> Tensor:
    """Return the positive scales (..., 1, 1) that are likeliest, given the `losses` of so many rows.

    Their logarithms depart from those of `start` by a sum of terms. Each of the `ties` numbers the scales,
    and gives those with one number a common term, which beforehand is normal with the given deviation.
    So scales stay together where the rows say little, and part where the rows insist.
    """
    shape = start.shape[:-2]
    design = torch.cat([one_hot(numbers.expand(shape).flatten()) * sd for numbers, sd in ties], 1).to(start)

    def scales(terms: Tensor) -> Tensor:
        return start * (design @ terms).clamp(_LEAST_LOG, _MOST_LOG).exp().view_as(start)

    @torch.enable_grad()
    def evaluated(terms: Tensor) -> tuple[float, Tensor]:
        """Each row gets its own copy of the scales, so that one backward pass gives every row's gradient."""
        copies = scales(terms).expand(*shape, rows, 1).clone().requires_grad_()
        total = losses(copies).sum()
        slopes = (torch.autograd.grad(total, copies)[0] * copies.detach()).view(-1, rows)
        return float(total.detach() + terms.square().sum() / 2), design.T @ slopes.nan_to_num(0, 0, 0)

    terms = start.new_zeros(design.shape[1])
    (value, slopes), length = evaluated(terms), 1.0
    for _ in range(_MOST_STEPS):
        # Newton's step, with the rows' gradients standing in for the curvature (Berndt et al. 1974).
        curvature = slopes.double() @ slopes.double().T + torch.eye(len(terms), device=terms.device)
        gradient = slopes.sum(1) + terms
        step = torch.linalg.solve(curvature, gradient.double()).float()
        if gradient @ step < _SETTLED:
            break
        tried = terms - step * min(length, 1 / float((design @ step).abs().max().clamp_min(1e-6)))
        tried_value, tried_slopes = evaluated(tried)
        if tried_value < value:
            terms, value, slopes, length = tried, tried_value, tried_slopes, 1.5 * length
        else:
            length = min(length, 2) / 3
    return scales(terms)
