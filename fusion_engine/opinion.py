"""The one value that stages pass on: a subjective opinion over K classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def log1p(x: Tensor, scale: float = 1.0) -> Tensor:
    """Return ln(1 + scale * x), putting back what rounding the sum lost.

    For x >= 0 it is as exact as `torch.log1p`, several times faster on CPUs, and stays exact in ONNX.
    """
    if torch.compiler.is_exporting():  # ONNX Runtime pays by the operation
        return torch.nn.functional.softplus((x * scale).relu().log())
    total = (x * scale).add_(1)  # in place: for large batches, allocating costs more than the arithmetic
    rounded = total.detach()
    return total.log().addcdiv_((rounded - 1).sub_(x.detach(), alpha=scale), rounded, value=-1)


@dataclass(frozen=True)
class Opinion:
    """A Dirichlet opinion, held as `weight = log1p(evidence / K)`, shape (..., K).

    Zero weight is the vacuous opinion of a missing view. Fused evidence overflows where its weight
    doesn't, so everything else is derived from the weight.

    >>> Opinion.from_evidence(torch.tensor([6.0, 0.0])).uncertainty
    tensor(0.2500)
    """

    weight: Tensor

    @classmethod
    def from_evidence(cls, evidence: Any) -> Opinion:
        """Return the opinion with this evidence, shape (..., K), all finite and >= 0."""
        evidence = torch.as_tensor(evidence)
        exact = evidence.to(torch.promote_types(evidence.dtype, torch.float32))
        return cls(log1p(exact, 1 / evidence.shape[-1]))

    @classmethod
    def from_belief(cls, belief: Tensor, uncertainty: Tensor) -> Opinion:
        """Return the opinion with `belief` (..., K) and `uncertainty` (...), which sum to 1."""
        return cls(log1p(belief / uncertainty.clamp_min(1e-30).unsqueeze(-1)))

    @classmethod
    def from_scores(cls, scores: Tensor) -> Opinion:
        """Return the opinion for logits (..., K). The lowest gets no evidence, so equal ones are vacuous."""
        return cls(scores - scores.amin(-1, keepdim=True))

    def __getitem__(self, index: Any) -> Opinion:
        """Index the leading axes."""
        return Opinion(self.weight[index])

    @property
    def classes(self) -> int:
        return self.weight.shape[-1]

    @property
    def evidence(self) -> Tensor:
        """(..., K); overflows for very sure opinions, where `log_concentration` doesn't."""
        return self.classes * torch.expm1(self.weight)

    @property
    def log_concentration(self) -> Tensor:
        """ln(evidence + 1), shape (..., K)."""
        return self.weight + torch.log(self.classes - (self.classes - 1) * torch.exp(-self.weight))

    @property
    def belief(self) -> Tensor:
        """Evidence over the sum of concentrations, shape (..., K)."""
        support, _, total = self._scaled()
        return support / total

    @property
    def uncertainty(self) -> Tensor:
        """K over the sum of concentrations, shape (...); 1 for a vacuous opinion."""
        _, doubt, total = self._scaled()
        return (doubt / total).squeeze(-1)

    @property
    def masses(self) -> Tensor:
        """The beliefs and then the uncertainty, shape (..., K + 1); they sum to 1."""
        support, doubt, total = self._scaled()
        return torch.cat([support, doubt], -1) / total

    @property
    def probability(self) -> Tensor:
        """The Dirichlet's mean, shape (..., K)."""
        support, doubt, total = self._scaled()
        return (support + doubt / self.classes) / total

    def _scaled(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return belief, uncertainty and their total, up to one factor chosen so that none overflows."""
        peak = self.weight.detach().amax(-1, keepdim=True)
        doubt = torch.exp(-peak)
        # exp(w) - 1 = tanh(w/2) (exp(w) + 1), which doesn't cancel near zero evidence.
        support = torch.tanh(0.5 * self.weight) * (torch.exp(self.weight - peak) + doubt)
        return support, doubt, support.sum(-1, keepdim=True) + doubt
