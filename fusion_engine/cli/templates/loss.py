"""A loss for the fusion engine."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor

from fusion_engine.components import Component, Loss, TrainingStep, create, hookimpl


class ExampleLoss(Loss):
    """The evidential loss, and a pull of each view's probabilities towards the fused ones."""

    name: ClassVar[str] = "example"
    pull: float = Field(1.0, ge=0, description="The pull's weight at the end of training; it starts at 0.")

    def __call__(self, step: TrainingStep) -> Tensor:
        """Return each sample's loss, shape (B,)."""
        gaps = (step.views.probability - step.fused.probability.detach()).square().sum(-1)  # (V, B)
        # An absent view's opinion means nothing, and neither does the fusion of no views.
        pulled = (gaps * step.present).sum(0) * step.fused_present
        return create("loss", "evidential")(step) + self.pull * step.progress * pulled


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleLoss]
