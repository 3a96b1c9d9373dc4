"""The components that make, compare and combine evidence."""

from abc import abstractmethod
from typing import ClassVar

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


class Rule(Component):
    """Fuses the opinions of several views into one."""

    kind: ClassVar[str] = "rule"

    @abstractmethod
    def __call__(self, opinions: Opinion) -> Opinion:
        """Return (..., K) for opinions stacked as (V, ..., K). A vacuous opinion is an absent view."""
