"""An evidence head for the fusion engine."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor, nn

from fusion_engine.components import Component, Head, hookimpl


class ExampleHead(Head):
    """Evidence is a power of the softplus of a linear score."""

    name: ClassVar[str] = "example"
    power: float = Field(2.0, ge=1, le=4, description="How quickly evidence grows with the score.")

    def build(self, width: int, classes: int) -> nn.Module:
        return ExampleHeadModule(width, classes, self.power)


class ExampleHeadModule(nn.Module):
    def __init__(self, width: int, classes: int, power: float) -> None:
        super().__init__()
        self.scores, self.power = nn.Linear(width, classes), power

    def forward(self, features: Tensor) -> Tensor:
        """Return finite evidence (B, classes), all >= 0, for features (B, width)."""
        return nn.functional.softplus(self.scores(features)) ** self.power


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleHead]
