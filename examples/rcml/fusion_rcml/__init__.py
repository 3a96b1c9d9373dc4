"""The loss of RCML (Xu et al., Reliable Conflictive Multi-View Learning, AAAI 2024), as a plugin."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor

from fusion_engine.components import Component, Loss, TrainingStep, create, hookimpl


class Rcml(Loss):
    """The evidential loss, and the conflict between each pair of views. Use it with the rule `average`.

    Two opinions conflict by half the L1 distance between their probabilities, times (1 - u1)(1 - u2).
    """

    name: ClassVar[str] = "rcml"
    consistency: float = Field(1.0, ge=0, description="The weight of the conflict.")

    def __call__(self, step: TrainingStep) -> Tensor:
        return create("loss", "evidential")(step) + self.consistency * conflict(step)


def conflict(step: TrainingStep) -> Tensor:
    """Return (B,): each present view's mean conflict with the other present ones, summed over the views."""
    probability, certainty = step.views.probability, (1 - step.views.uncertainty) * step.present
    distance = (probability[:, None] - probability).abs().sum(-1) / 2  # (V, V, B)
    return (distance * certainty[:, None] * certainty).sum((0, 1)) / (step.present.sum(0) - 1).clamp_min(1)


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Rcml]
