"""The Rényi divergence, as a plugin for the fusion engine."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.components import Component, Divergence, hookimpl


class Renyi(Divergence):
    """Rényi divergence between Dirichlets, which tends to KL as its order tends to 1.

    With order a and log-normaliser F, it is (a F(p) + (1 - a) F(q) - F(a p + (1 - a) q)) / (1 - a).
    """

    name: ClassVar[str] = "renyi"
    order: float = Field(0.5, gt=0, lt=1, description="The order. Above 1 the divergence can be infinite.")

    def __call__(self, p: Tensor, q: Tensor) -> Tensor:
        """Return D(p : q) in nats, shape (...), for concentrations (..., K) that broadcast."""
        p, q = p.double(), q.double()  # the terms nearly cancel
        gap = torch.lerp(log_beta(q), log_beta(p), self.order) - log_beta(torch.lerp(q, p, self.order))
        return gap.clamp_min(0) / (1 - self.order)


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Renyi]
