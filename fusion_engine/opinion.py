"""The one value that stages pass on: a subjective opinion over K classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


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
        """Return the opinion with this evidence, shape (..., K), all >= 0."""
        evidence = torch.as_tensor(evidence)
        exact = evidence.to(torch.promote_types(evidence.dtype, torch.float32))
        return cls(torch.log1p(exact / evidence.shape[-1]))

    @classmethod
    def from_belief(cls, belief: Tensor, uncertainty: Tensor) -> Opinion:
        """Return the opinion with `belief` (..., K) and `uncertainty` (...), which sum to 1."""
        return cls(torch.log1p(belief / uncertainty.clamp_min(1e-30).unsqueeze(-1)))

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
        return self.weight + torch.log1p((1 - self.classes) * torch.expm1(-self.weight))

    @property
    def belief(self) -> Tensor:
        """Evidence over the sum of concentrations, shape (..., K)."""
        support, doubt = self._masses()
        return support / (support.sum(-1, keepdim=True) + doubt)

    @property
    def uncertainty(self) -> Tensor:
        """K over the sum of concentrations, shape (...); 1 for a vacuous opinion."""
        support, doubt = self._masses()
        return (doubt / (support.sum(-1, keepdim=True) + doubt)).squeeze(-1)

    @property
    def probability(self) -> Tensor:
        """The Dirichlet's mean, shape (..., K)."""
        return self.log_concentration.softmax(-1)

    def _masses(self) -> tuple[Tensor, Tensor]:
        """Return belief and uncertainty up to one factor, chosen so that neither overflows."""
        peak = self.weight.detach().amax(-1, keepdim=True)
        doubt = torch.exp(-peak)
        return (torch.exp(self.weight - peak) - doubt).clamp_min(0), doubt
