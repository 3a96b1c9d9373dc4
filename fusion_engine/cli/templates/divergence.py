"""A divergence for the fusion engine."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor

from fusion_engine.components import Component, Divergence, hookimpl


class ExampleDivergence(Divergence):
    """Jeffreys' divergence between Dirichlets: KL(p : q) + KL(q : p)."""

    name: ClassVar[str] = "example"
    scale: float = Field(0.5, gt=0, description="Multiplies the sum; 0.5 gives the mean of both directions.")

    def __call__(self, p: Tensor, q: Tensor) -> Tensor:
        """Return D(p : q), shape (...), for concentrations (evidence + 1) of shape (..., K)."""
        p, q = p.double(), q.double()  # in float32, rounding can be larger than the answer
        return self.scale * ((p - q) * (mean_log(p) - mean_log(q))).sum(-1).clamp_min(0)


def mean_log(concentration: Tensor) -> Tensor:
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleDivergence]
