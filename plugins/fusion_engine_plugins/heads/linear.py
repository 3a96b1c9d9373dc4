"""Heads made of a linear layer and an activation that keeps evidence at or above zero."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from fusion_engine.components import Head
from fusion_engine.components.shortcuts import Linear, is_eager_cpu

_KNEE = 20.0
_LONGEST_TANGENT = 1e20  # times exp(_KNEE), this stays far inside float32


def tamed_exp(scores: Tensor) -> Tensor:
    """Return exp(scores) up to a knee and its tangent beyond: a clamp would leave no gradient there."""
    # Few scores pass the knee, and a CPU can look without waiting.
    if is_eager_cpu(scores) and scores.numel() and scores.detach().amax() <= _KNEE:
        return scores.exp()
    beyond = (scores - _KNEE).relu().clamp_max(_LONGEST_TANGENT)
    # A clamp is quicker, but has no gradient at the knee itself.
    capped = torch.where(beyond > 0, _KNEE, scores) if scores.requires_grad else scores.clamp_max(_KNEE)
    return capped.exp() * (1 + beyond)


class LinearHead(Linear):
    """Maps features (B, width) to evidence (B, K), in at least float32 even under mixed precision."""

    def __init__(self, width: int, classes: int, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__(width, classes)
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        scores = super().forward(features)
        return self.activation(scores.to(torch.promote_types(scores.dtype, torch.float32)))


class Softplus(Head):
    """Evidence is ln(1 + exp(score)), as in TMC and KPHD-Net."""

    name: ClassVar[str] = "softplus"

    def build(self, width: int, classes: int) -> nn.Module:
        return LinearHead(width, classes, nn.Softplus())


class Exp(Head):
    """Evidence is exp(score), which grows sure quickly; past a score of 20 it grows linearly."""

    name: ClassVar[str] = "exp"

    def build(self, width: int, classes: int) -> nn.Module:
        return LinearHead(width, classes, tamed_exp)


class Relu(Head):
    """Evidence is max(score, 0). A class whose score is negative gets no gradient."""

    name: ClassVar[str] = "relu"

    def build(self, width: int, classes: int) -> nn.Module:
        return LinearHead(width, classes, nn.ReLU())
