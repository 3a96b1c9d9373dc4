"""The components that make, compare and combine evidence."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from fusion_engine.components.base import Component
from fusion_engine.opinion import Opinion


class Head(Component):
    """Turns features into evidence."""

    kind: ClassVar[str] = "head"

    @abstractmethod
    def build(self, width: int, classes: int) -> nn.Module:
        """Return a module from features (B, width) to finite evidence (B, classes), all >= 0."""


class Divergence(Component):
    """Measures how far one Dirichlet is from another."""

    kind: ClassVar[str] = "divergence"

    @abstractmethod
    def __call__(self, p: Tensor, q: Tensor) -> Tensor:
        """Return D(p : q) in nats, shape (...), for concentrations (..., K) that broadcast."""

    def unchecked(self, p: Tensor, q: Tensor) -> Tensor:
        """Return the same inside a training step, where concentrations are float64 and >= 1.

        Override it where `__call__` checks its arguments, since a check makes a GPU wait.
        """
        return self(p, q)

    def with_gradient(self, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        """Return `unchecked` (N,) and its gradient (N, K) by p, for p (N, K) and one prior q (K,).

        The loss calls this, with p in the network's precision. Override it only where a formula for the
        gradient is quicker than autograd.
        """
        with torch.inference_mode(False), torch.enable_grad():
            p = p.detach().to(torch.float64, copy=True).requires_grad_()
            value = self.unchecked(p, q.to(torch.float64, copy=True))
            return value.detach(), torch.autograd.grad(value.sum(), p)[0]


class Rule(Component):
    """Fuses the opinions of several views into one."""

    kind: ClassVar[str] = "rule"

    @abstractmethod
    def __call__(self, opinions: Opinion) -> Opinion:
        """Return (..., K) for opinions stacked as (V, ..., K). A vacuous opinion is an absent view."""
