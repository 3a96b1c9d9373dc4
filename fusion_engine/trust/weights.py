"""How much each opinion counts in the fusion."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fusion_engine.components import Opinions, Rule
from fusion_engine.opinion import Opinion
from fusion_engine.trust.scales import best_scales, surprise


class Voices(NamedTuple):
    """learners: for each, the weights (V, B, K) of its views' opinions, or (V + 1, B, K) with the joint one.

    say: (V, B) the trust by which they have been scaled.
    """

    learners: list[Tensor]
    say: Tensor

    @classmethod
    def of(cls, opinions: Sequence[Opinions], say: Tensor, joint: bool = True) -> "Voices":
        learners = [(each if joint else Opinions(each.views)).voices(say).weight for each in opinions]
        count = max(map(len, learners))
        return cls([x if len(x) == count else torch.cat([x, torch.zeros_like(x[:1])]) for x in learners], say)


class Weights(nn.Module):
    scales: Tensor

    def __init__(self, learners: int, views: int, rule: Rule) -> None:
        super().__init__()
        self.rule = rule
        self.register_buffer("scales", torch.full((learners, views + 1, 1, 1), 1 / learners))

    def forward(self, voices: Voices, scales: Tensor | None = None) -> Opinion:
        scales = self.scales if scales is None else scales
        return self.rule(Opinion(reduce(add, (x * s[: len(x)] for x, s in zip(voices.learners, scales)))))

    def fit(self, voices: Voices, targets: Tensor) -> None:
        def loss(scales: Tensor) -> Tensor:
            return surprise(self(voices, scales).log_concentration, targets).sum()

        own = self.scales[:, : len(voices.learners[0])]
        own.copy_(best_scales(loss, own, len(targets)))
