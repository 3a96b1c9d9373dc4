"""The evidential loss (KPHD-Net, Eq. 6 to 9), with its gradient from the same pass."""

from itertools import groupby
from math import ceil, log1p
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fusion_engine.components import Divergence, Loss, TrainingStep
from fusion_engine.opinion import Opinion

# Past this evidence even float64 cancels in a divergence.
_MOST_EVIDENCE = 1e10
# Past this weight digamma is the logarithm.
_LOGARITHMIC = 40.0
# A CPU takes this many numbers at a time, so that every intermediate stays in its cache.
_CACHED_CELLS = 131_072


class Evidential(Loss):
    """Expected cross-entropy and a divergence, for each view, the pseudo-view and the fused opinion."""

    name: ClassVar[str] = "evidential"

    def __call__(self, step: TrainingStep) -> Tensor:
        weights, counted = [step.views.weight], [step.present]
        if step.pseudo_view is not None and step.pseudo_present is not None:
            weights.append(step.pseudo_view.weight[None])
            counted.append(step.pseudo_present[None])
        weight = torch.cat([*weights, step.fused.weight[None]])
        divergences = [*step.view_divergences, *[step.divergence] * len(weights)]
        # Neighbours with the same divergence share a pass, so there is usually just one.
        runs = [(divergence, len(list(run))) for divergence, run in groupby(divergences)]
        parts = weight.split([length for _, length in runs]) if len(runs) > 1 else [weight]
        losses = [
            evidential_loss(Opinion(part), step.targets, divergence, step.strength, step.prior)
            for part, (divergence, _) in zip(parts, runs, strict=True)
        ]
        shares = torch.cat([torch.cat(counted) * step.balance, step.fused_present[None]])
        return ((torch.cat(losses) if len(runs) > 1 else losses[0]) * shares).sum(0)


def evidential_loss(
    opinions: Opinion, targets: Tensor, divergence: Divergence, strength: Tensor | float, prior: Tensor
) -> Tensor:
    """Return the loss (..., B) of opinions (..., B, K) whose true classes are `targets` (B,).

    It is the expected cross-entropy, plus `strength` times the divergence from `prior` (K,) of the
    Dirichlet that is left when the true class's evidence is taken away. The divergence sees evidence
    capped at 1e10, and evidence past the cap keeps the gradient that it had there.
    """
    return _Loss.apply(opinions.weight, targets, divergence, strength, prior.to(opinions.weight.dtype))


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, weight: Tensor, targets: Tensor, divergence: Divergence, strength: Any, prior: Tensor
    ) -> Tensor:
        losses, slopes = (
            weight.new_empty(weight.shape[:-1], dtype=torch.float64),
            weight.new_empty(weight.shape),
        )
        with torch.inference_mode():  # spares each small operation some bookkeeping
            truth = targets.expand(losses.shape).reshape(-1, 1)
            columns = weight.flatten(0, -2), truth, losses.view(-1), slopes.flatten(0, -2)
            count = ceil(weight.numel() / _CACHED_CELLS) if weight.is_cpu else 1
            pieces = (
                zip(*(column.chunk(count) for column in columns), strict=True) if count > 1 else [columns]
            )
            for rows, true, loss, slope in pieces:
                error = _cross_entropy(rows, true, slope)
                penalty, penalty_slope = _misleading_evidence(rows, true, divergence, prior)
                torch.add(error, penalty * strength, out=loss)
                slope.add_(penalty_slope.mul_(strength))
        context.save_for_backward(slopes)
        return losses

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (slopes,) = context.saved_tensors
        return slopes * upstream.to(slopes.dtype).unsqueeze(-1), None, None, None, None


def _cross_entropy(weight: Tensor, truth: Tensor, slope: Tensor) -> Tensor:
    """Return digamma(S) - digamma(a_y) for weights (N, K), and write its gradient into `slope`.

    Both arguments are K exp(level) times a modest factor, so neither has to be formed where it overflows.
    """
    classes = weight.shape[-1]
    peak = weight.amax(-1, keepdim=True)
    torch.sub(weight, peak, out=slope).exp_()
    level = torch.cat([peak, weight.gather(-1, truth)]).double().view(2, -1, 1)
    capped = level.clamp_max(_LOGARITHMIC)
    growth = capped.exp().mul_(classes)
    argument = growth - (classes - 1)
    argument[0] = (slope - peak.neg_().exp_()).sum(-1, keepdim=True) * growth[0] + classes
    of_total, of_true = argument.digamma().add_(level).sub_(capped).unbind()
    by_total, by_true = argument.polygamma_(1).mul_(growth).to(weight.dtype).unbind()
    slope.mul_(by_total).scatter_add_(-1, truth, by_true.neg_())
    return of_total.sub_(of_true).squeeze(-1)


def _misleading_evidence(
    weight: Tensor, truth: Tensor, divergence: Divergence, prior: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the divergence (N,) of the wrong classes' evidence from the prior, and its gradient (N, K)."""
    classes = weight.shape[-1]
    growth = weight.clamp(0, log1p(_MOST_EVIDENCE / classes)).exp_().mul_(classes)
    concentration = (growth - (classes - 1)).scatter_(-1, truth, prior.take(truth))
    penalty, slope = divergence.with_gradient(concentration, prior)
    return penalty, growth.mul_(slope.to(weight.dtype)).scatter_(-1, truth, 0.0)
