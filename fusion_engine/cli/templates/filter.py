"""A filter for the fusion engine."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.components import Component, Filter, FilterModule, hookimpl
from fusion_engine.opinion import Opinion


class ExampleFilter(Filter):
    """Adds each opinion to the earlier ones, which fade with time."""

    name: ClassVar[str] = "example"
    half_life_s: float = Field(0.5, gt=0, description="The time in which an opinion loses half its weight.")

    def build(self, classes: int) -> FilterModule:
        return ExampleFilterModule(classes, self.half_life_s)


class ExampleFilterModule(FilterModule):
    """To learn from held-out opinions, add `fit`, and keep the result in buffers."""

    def __init__(self, classes: int, half_life_s: float) -> None:
        super().__init__()
        self.classes, self.half_life_s = classes, half_life_s

    def start(self, sequences: int) -> Tensor:
        return torch.zeros(sequences, self.classes)

    def step(self, state: Tensor, opinion: Opinion, dt_s: Tensor) -> tuple[Tensor, Opinion]:
        """Return the new state and opinion (B, K). An absent reading has zero weight, and so only fades."""
        weight = state * 0.5 ** (dt_s.unsqueeze(-1) / self.half_life_s) + opinion.weight
        return weight, Opinion(weight)


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleFilter]
