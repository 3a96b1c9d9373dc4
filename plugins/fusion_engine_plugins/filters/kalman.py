"""A Kalman filter on beliefs."""

from typing import ClassVar

import torch
from torch import Tensor

from fusion_engine.components import Filter, FilterModule
from fusion_engine.opinion import Opinion


class KalmanModule(FilterModule):
    """The state (B, K + 1) holds the belief in each class and their shared variance."""

    noise: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("noise", torch.tensor([1.0, 30.0]))

    def start(self, sequences: int) -> Tensor:
        return torch.nn.functional.pad(self.noise.new_zeros(sequences, self.classes), (0, 1), value=1e8)

    def step(self, state: Tensor, opinion: Opinion, dt_s: Tensor) -> tuple[Tensor, Opinion]:
        dt_s = dt_s.unsqueeze(-1)
        belief = state[:, :-1] * torch.exp(-dt_s / self.noise[1])
        variance = state[:, -1:] + self.noise[0] * dt_s
        precision = 1 - opinion.uncertainty.unsqueeze(-1)
        variance = variance / (1 + variance * precision)
        belief = belief + variance * precision * (opinion.belief - belief)
        return torch.cat([belief, variance], -1), Opinion.from_belief(belief, 1 - belief.sum(-1))


class Kalman(Filter):
    """A causal Kalman filter on the fused belief (KPHD-Net, III-B)."""

    name: ClassVar[str] = "kalman"

    def build(self, classes: int) -> FilterModule:
        return KalmanModule(classes)
