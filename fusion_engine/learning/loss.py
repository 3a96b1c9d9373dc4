"""The evidential loss (KPHD-Net, Eq. 6 to 9)."""

from math import log

import torch
from torch import Tensor

from fusion_engine.components import Divergence
from fusion_engine.opinion import Opinion

# Past this concentration even float64 cancels in a divergence, and digamma is the logarithm.
_LOG_CAP = log(1e10)


def evidential_loss(
    opinions: Opinion, targets: Tensor, divergence: Divergence, strength: Tensor | float, prior: Tensor
) -> Tensor:
    """Return the loss (..., B) of opinions (..., B, K) whose true classes are `targets` (B,).

    It is the expected cross-entropy, plus `strength` times the divergence from `prior` (K,) of the
    Dirichlet that is left when the true class's evidence is taken away.
    """
    log_concentration = opinions.log_concentration.double()
    index = targets.expand(log_concentration.shape[:-1]).unsqueeze(-1)
    log_true = log_concentration.gather(-1, index).squeeze(-1)
    cross_entropy = _digamma_of_exp(log_concentration.logsumexp(-1)) - _digamma_of_exp(log_true)
    misleading = log_concentration.clamp(0, _LOG_CAP).exp().scatter(-1, index, prior[index])
    return cross_entropy + strength * divergence.unchecked(misleading, prior)


def _digamma_of_exp(logarithm: Tensor) -> Tensor:
    capped = logarithm.clamp_max(_LOG_CAP)
    return torch.digamma(capped.exp()) + logarithm - capped
