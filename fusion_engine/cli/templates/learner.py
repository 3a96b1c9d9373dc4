"""A learner for the fusion engine."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fusion_engine import Opinion
from fusion_engine.components import (
    Component,
    Examples,
    Learner,
    LearnerModule,
    Opinions,
    PerView,
    ViewSpec,
    hookimpl,
)


class ExampleLearner(Learner):
    """Each class is a Gaussian in each view, and all share one variance for each column."""

    name: ClassVar[str] = "example"
    smoothing: float = Field(0.01, gt=0, description="The share of a column's whole variance added to that.")

    def build(self, views: Sequence[ViewSpec], classes: int) -> LearnerModule:
        return ExampleLearnerModule(views, classes, self.smoothing)


class ExampleLearnerModule(LearnerModule):
    def __init__(self, views: Sequence[ViewSpec], classes: int, smoothing: float) -> None:
        super().__init__()
        self.classes, self.smoothing = classes, smoothing
        self.scores = PerView({view.name: nn.Linear(view.shape[0], classes) for view in views})

    @torch.no_grad()
    def fit(self, examples: Examples) -> None:
        """The engine calls this for each fold, and then on all rows."""
        sample = examples.sample(100_000)
        for scores, vectors, present in zip(self.scores, sample.vectors, sample.present, strict=True):
            members = nn.functional.one_hot(sample.targets, self.classes).T * sample.weights * present
            means = members @ vectors / members.sum(1, keepdim=True).clamp_min(1e-6)
            within = (
                members.sum(0) @ (vectors - means[sample.targets]).square() / members.sum().clamp_min(1e-6)
            )
            slopes = means / (within + self.smoothing * vectors.var(0) + 1e-6)
            scores.load_state_dict({"weight": slopes, "bias": -(slopes * means).sum(1) / 2})

    def forward(self, vectors: list[Tensor]) -> Opinions:
        """Return an opinion (V, B, K) for each view's vectors (B, D). A joint one is optional."""
        logits = torch.stack([scores(x) for scores, x in zip(self.scores, vectors, strict=True)])
        return Opinions(Opinion.from_scores(logits.log_softmax(-1).clamp_min(-10)))


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleLearner]
