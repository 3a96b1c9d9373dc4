"""The divergences and their gradients for training, where torch's gamma functions would take most time.

Both divergences are a sum of one term per class, less the same term for the total concentration. Written
with Stirling's formula, the parts that grow with the concentration cancel on paper, so what is left is
safe in float32. The formula's remainders are polynomials in t = 1/x, good to 1e-4 for all x >= 1.
"""

from collections.abc import Callable
from functools import cache
from math import log, pi

import numpy as np
import torch
from torch import Tensor

from fusion_engine.opinion import log1p

# Given concentrations (N, K + 1) and the prior's (K + 1,), it returns each one's term and that term's slope.
# Parts that are constant, or proportional to the concentration, may be left out.
Terms = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_DEGREE = 3


def summed(terms: Terms, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """Return the divergence (N,) of p (N, K) from q (K,), and its gradient (N, K)."""
    table = p.new_empty(len(p) + 1, len(q) + 1)
    table[:-1, :-1], table[-1, :-1] = p, q
    torch.sum(table[:, :-1], -1, out=table[:, -1])
    term, slope = terms(table, table[-1])
    term = term[:-1].sub_(term[-1])  # q is no distance from itself, which settles the constants
    return term.sum(-1).sub_(term[:, -1], alpha=2).clamp_min_(0), slope[:-1, :-1] - slope[:-1, -1:]


def kl_terms(a: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """The terms (a - q) digamma(a) - ln Gamma(a), with slopes (a - q) trigamma(a)."""
    inverse, excess = a.reciprocal(), a - q
    log_gamma, digamma, trigamma = _remainders(inverse, 3)
    term = a.log().mul_(0.5 - q).sub_(log_gamma).addcmul_(excess, digamma)
    return term, trigamma.mul_(excess).sub_(q).mul_(inverse)


def holder_terms(a: Tensor, q: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The terms share ln Gamma(a) - ln Gamma(mix), where mix = share a + (1 - share) q."""
    mix = torch.lerp(q, a, share)
    inverses = torch.stack([a, mix]).reciprocal_()
    log_gamma, digamma = _remainders(inverses, 2)
    log_ratio = log1p(inverses[0] * q, 1 / share - 1)  # ln(mix / a) - ln(share)
    term = a.log().mul_((1 - share) * (0.5 - q)).addcmul_(mix.sub_(0.5), log_ratio, value=-1)
    term.add_(log_gamma[0], alpha=share).sub_(log_gamma[1])
    return term, digamma[0].sub_(digamma[1]).sub_(log_ratio).mul_(share)


def _remainders(inverse: Tensor, count: int) -> tuple[Tensor, ...]:
    """Return the first `count` of the remainders that `_polynomials` names, each shaped as `inverse`."""
    first, second, *lower = _polynomials(count, inverse.dtype, inverse.device)
    t = inverse.view(-1)
    series = (first * t).add_(second)
    for coefficient in lower:
        torch.addcmul(coefficient, series, t, out=series)
    return series.mul_(t).view(count, *inverse.shape).unbind()


@cache
def _polynomials(count: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    """Return the coefficients (count, 1) of each remainder over t, highest power first."""
    t = (1 - np.cos(np.linspace(0, pi, _DEGREE + 1))) / 2  # Chebyshev's points, with both ends
    x = torch.from_numpy(1 / t[1:])
    remainders = [
        x.lgamma() - (x - 0.5) * x.log() + x - log(2 * pi) / 2,
        x.digamma() - x.log(),
        x * x.polygamma(1) - 1,
    ]
    at_infinity = [1 / 12, -1 / 2, 1 / 2]
    values = np.vstack([at_infinity, (torch.stack(remainders) * x).T.numpy()])
    return torch.from_numpy(np.polyfit(t, values, _DEGREE))[:, :count, None].to(device, dtype).unbind()
