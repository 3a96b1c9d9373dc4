"""The component that says what the network's training minimises."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from fusion_engine.components.base import Component
from fusion_engine.components.evidence import Divergence
from fusion_engine.opinion import Opinion


@dataclass(frozen=True)
class TrainingStep:
    """What the network made of B samples in one step, and what is known of them.

    views: (V, B, K), each view's own opinion. features: for each view, what its head took (B, width).
    present: (V, B), 1 or 0. Where it is 0, that view's opinion and features mean nothing.
    fused: (B, K), the rule's result for the views that `train.drop_views` left, and the pseudo-view.
    fused_present: (B,), 0 where no view was left.
    pseudo_view: (B, K), or None for a model without one. pseudo_present: (B,), 0 unless two views were left.
    targets: (B,), the true classes. balance: (B,), what `train.balance` weighs a sample's views by.
    progress: (), the share of the training that is done, from 0 to 1.
    strength: (), the divergence's weight at this step. prior: (K,), the concentrations that it aims at.
    divergence: that of the fused opinion and the pseudo-view. view_divergences: that of each view.
    """

    views: Opinion
    features: Sequence[Tensor]
    present: Tensor
    fused: Opinion
    fused_present: Tensor
    pseudo_view: Opinion | None
    pseudo_present: Tensor | None
    targets: Tensor
    balance: Tensor
    progress: Tensor
    strength: Tensor
    prior: Tensor
    divergence: Divergence
    view_divergences: Sequence[Divergence]


class Loss(Component):
    """Scores a training step of the network."""

    kind: ClassVar[str] = "loss"

    @abstractmethod
    def __call__(self, step: TrainingStep) -> Tensor:
        """Return each sample's loss (B,). The engine applies any sample weights, and takes the mean."""
