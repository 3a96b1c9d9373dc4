"""The component that carries opinions through time."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from fusion_engine.components.base import Component
from fusion_engine.components.timeline import Timeline
from fusion_engine.opinion import Opinion


class FilterModule(nn.Module):
    """Carries opinions through time. What `fit` learns lives in buffers, so that it is saved.

    causal: false for a filter that looks ahead. It overrides `run`, and can't be exported.
    """

    causal: bool = True

    def fit(self, opinions: Opinion, targets: Tensor, timeline: Timeline) -> None:
        """Learn from held-out opinions (N, K) and their true classes (N,)."""

    @abstractmethod
    def start(self, sequences: int) -> Tensor:
        """Return the state before any reading, shape (sequences, ...)."""

    @abstractmethod
    def step(self, state: Tensor, opinion: Opinion, dt_s: Tensor) -> tuple[Tensor, Opinion]:
        """Return the new state and the filtered opinion (B, K), `dt_s` (B,) after the last step.

        It is pure. A vacuous opinion is no reading, so stepping with one is a forecast.
        """

    def run(self, opinions: Opinion, timeline: Timeline) -> Opinion:
        """Return the filtered opinions (N, K), stepping all sequences together."""

        def advance(state: Tensor, weight: Tensor, dt_s: Tensor) -> tuple[Tensor, Tensor]:
            state, opinion = self.step(state, Opinion(weight), dt_s)
            return state, opinion.weight

        return Opinion(timeline.scan(advance, self.start(len(timeline.lengths)), opinions.weight))


class Filter(Component):
    """Smooths the fused opinions of a sequence."""

    kind: ClassVar[str] = "filter"

    @abstractmethod
    def build(self, classes: int) -> FilterModule:
        """Return a new, unfitted filter."""
