"""The component that learns opinions from labelled vectors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from fusion_engine.components.base import Component
from fusion_engine.components.examples import Examples, Fold
from fusion_engine.data.views import ViewSpec
from fusion_engine.opinion import Opinion


class Opinions(NamedTuple):
    """What a learner makes of B samples.

    views: (V, B, K), each from that view alone, before any trust.
    joint: takes each view's trust (V, B), from 0 to 1, and gives the opinion (B, K) of the views together.
    A view without trust must have no part in it. None for a learner that has no such opinion.
    """

    views: Opinion
    joint: Callable[[Tensor], Opinion] | None = None

    def voices(self, trust: Tensor) -> Opinion:
        """Return what a rule fuses: the views scaled by their trust (V, B), then any joint opinion."""
        views = self.views.weight * trust.unsqueeze(-1)
        return Opinion(views if self.joint is None else torch.cat([views, self.joint(trust).weight[None]]))


class LearnerModule(nn.Module):
    """Gives opinions for each view's vectors. What `fit` learns lives in buffers, so that it is saved.

    Register a buffer whose size depends on the data as `torch.empty(0)`, and it takes the saved size.
    closed_form: true if `cross_fit` leaves this very module fitted on all rows, so that no `fit` follows.
    rows_at_once: the most rows that `forward` should be given.
    """

    closed_form: bool = False
    rows_at_once: int = 4096

    @abstractmethod
    def fit(self, examples: Examples) -> None:
        """Learn from the examples. Draw random numbers from torch, which the engine has seeded."""

    @abstractmethod
    def forward(self, vectors: list[Tensor]) -> Opinions:
        """Return the opinions for each view's vectors (B, D), which are zero for a missing reading."""

    def cross_fit(self, examples: Examples, folds: Sequence[Fold]) -> list[LearnerModule]:
        """Return a module for each fold, fitted to its training rows. Held-out rows may only stop the fit."""
        modules: list[LearnerModule] = [deepcopy(self) for _ in folds]
        for done, (module, fold) in enumerate(zip(modules, folds, strict=True), 1):
            module.fit(examples.take(fold.training))
            examples.job.progress("Fitting folds", done, len(folds))
        return modules

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in self.named_buffers():
            if not buffer.numel() and prefix + name in state:
                buffer.data = state[prefix + name].to(buffer.device, copy=True)
        super()._load_from_state_dict(state, prefix, *rest)


class Learner(Component):
    """Learns an opinion for each view, and one for the views together."""

    kind: ClassVar[str] = "learner"

    @abstractmethod
    def build(self, views: Sequence[ViewSpec], classes: int) -> LearnerModule:
        """Return a new, unfitted module for views of vectors, each of shape (D,)."""

    def suits(self, examples: Examples) -> bool:
        """Tell whether `learner: auto` should try it on so many rows, and such wide ones."""
        return True

    def sketch(self) -> Learner | None:
        """Return a rough, quick version. `learner: auto` goes on to the real one only if that does well."""
        return None
