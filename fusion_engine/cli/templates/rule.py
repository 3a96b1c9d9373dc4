"""A fusion rule for the fusion engine."""

from typing import ClassVar

from pydantic import Field

from fusion_engine.components import Component, Rule, hookimpl
from fusion_engine.opinion import Opinion


class ExampleRule(Rule):
    """Mixes Dempster's rule with the strongest view's support for each class, for views that overlap."""

    name: ClassVar[str] = "example"
    overlap: float = Field(0.5, ge=0, le=1, description="0: the views are independent; 1: they repeat.")

    def __call__(self, opinions: Opinion) -> Opinion:
        """Return (..., K) for opinions stacked as (V, ..., K)."""
        # A weight is log1p(evidence / K). An absent view's is zero, and Dempster's rule adds them.
        weight = opinions.weight
        return Opinion((1 - self.overlap) * weight.sum(0) + self.overlap * weight.amax(0))


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleRule]
