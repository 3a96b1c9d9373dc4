"""Divergences between Dirichlets. They work in float64, since their log-gamma terms nearly cancel."""

from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Divergence
from fusion_engine_plugins.divergences.stirling import holder_terms, kl_terms, summed


def log_beta(concentration: Tensor) -> Tensor:
    """Return the Dirichlet's log-normaliser, (..., K) -> (...)."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class CheckedDivergence(Divergence):
    """Checks the arguments of a public call, and leaves the formula to `unchecked`."""

    def __call__(self, p: Any, q: Any) -> Tensor:
        """Return D(p : q) in nats, shape (...), as float64, for concentrations (..., K) that broadcast."""
        p, q = (torch.as_tensor(c, dtype=torch.float64) for c in (p, q))
        sizes = zip(reversed(p.shape[:-1]), reversed(q.shape[:-1]), strict=False)
        if not p.ndim or p.shape[-1:] != q.shape[-1:] or any(1 != m != n != 1 for m, n in sizes):
            raise DataError(
                f"{self.name}: p has shape {tuple(p.shape)} and q has {tuple(q.shape)}. "
                "Give both as (..., K), with the same K and leading axes that broadcast."
            )
        for side, concentration in (("p", p), ("q", q)):
            outside = concentration[~(concentration.isfinite() & (concentration > self._floor()))]
            if len(outside):
                raise DataError(
                    f"{self.name}: {side} holds {outside[0].item():g}, but concentrations must be finite "
                    f"and exceed {self._floor():g}. Pass evidence + 1."
                )
        return self.unchecked(p, q)

    @abstractmethod
    def unchecked(self, p: Tensor, q: Tensor) -> Tensor:
        """Return D(p : q) for float64 concentrations. Terms of q alone keep q's own, smaller shape."""

    def _floor(self) -> float:
        """Return what every concentration must exceed."""
        return 0.0


class KullbackLeibler(CheckedDivergence):
    """Kullback-Leibler divergence between Dirichlets, as in TMC and ETMC."""

    name: ClassVar[str] = "kl"

    def unchecked(self, p: Tensor, q: Tensor) -> Tensor:
        mean_log = p.digamma() - p.sum(-1, keepdim=True).digamma()
        return (log_beta(q) - log_beta(p) + ((p - q) * mean_log).sum(-1)).clamp_min(0)

    def with_gradient(self, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        return summed(kl_terms, p, q)


class ProperHolder(CheckedDivergence):
    """Proper Hölder divergence between Dirichlets (KPHD-Net, Eq. 10 and 12).

    With natural parameters t = concentration - 1, log-normaliser F and 1/alpha + 1/beta = 1, it is
    F(gamma tp)/alpha + F(gamma tq)/beta - F(gamma tp/alpha + gamma tq/beta).
    """

    name: ClassVar[str] = "phd"
    alpha: float = Field(2.0, gt=1, description="Exponent; p gets weight 1/alpha.")
    gamma: float = Field(1.0, gt=0, description="Power applied to both densities.")

    def unchecked(self, p: Tensor, q: Tensor) -> Tensor:
        p, q = self._powered(p), self._powered(q)
        at_p, at_q = log_beta(p), log_beta(q)
        # Jensen's gap, with lerp on both sides so that it is exactly zero where p equals q.
        gaps = [torch.lerp(at_q, at_p, share) - log_beta(torch.lerp(q, p, share)) for share in self._shares()]
        return torch.stack(gaps).mean(0).clamp_min(0)

    def with_gradient(self, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        p, q = self._powered(p), self._powered(q)
        (value, gradient), *others = (summed(partial(holder_terms, share=s), p, q) for s in self._shares())
        for other_value, other_gradient in others:
            value, gradient = value.lerp_(other_value, 0.5), gradient.lerp_(other_gradient, 0.5)
        return value, gradient if self.gamma == 1 else gradient.mul_(self.gamma)

    def _powered(self, concentration: Tensor) -> Tensor:
        """Return the concentrations of the density raised to the power gamma."""
        return concentration if self.gamma == 1 else self.gamma * (concentration - 1) + 1

    def _shares(self) -> set[float]:
        """Return the one or two weights of p to average over."""
        return {1 / self.alpha}

    def _floor(self) -> float:
        return max(0.0, 1 - 1 / self.gamma)


class SymmetricHolder(ProperHolder):
    """The mean of the proper Hölder divergence in both directions (KPHD-Net, Eq. 11)."""

    name: ClassVar[str] = "symmetric_phd"

    def _shares(self) -> set[float]:
        return {1 / self.alpha, 1 - 1 / self.alpha}
