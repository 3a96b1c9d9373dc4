"""Views that are another classifier's logits or probabilities."""

from math import log

import torch
from torch import Tensor, nn

from fusion_engine.basics.kinds import OUTPUT_KINDS as OUTPUT_KINDS
from fusion_engine.components.encoder import EncoderModule

# Trees and neighbours give exact zeros, which must not be a veto.
_LEAST_PROBABILITY = 1e-4


def log_probabilities(kind: str, rows: Tensor) -> Tensor:
    """Return outputs (B, K) on one scale, which a constant added to logits doesn't change."""
    probability = rows.softmax(-1) if kind == "logits" else rows / rows.sum(-1, keepdim=True).clamp_min(1e-30)
    return (probability + _LEAST_PROBABILITY).log()


class OutputEncoder(EncoderModule):
    """Passes log-probabilities on."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.width = classes

    def forward(self, rows: Tensor) -> Tensor:
        return rows


class OutputHead(nn.Module):
    """Gives evidence `amount * probability ** sharpness`, so it learns only how far to trust the view."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.start = log(100 * classes)
        self.trust = nn.Parameter(torch.zeros(2))

    def forward(self, log_probability: Tensor) -> Tensor:
        # The factors let these two numbers move as fast as a layer of many weights does.
        sharpness, log_amount = (3 * self.trust[0]).exp(), self.start + 10 * self.trust[1]
        return (sharpness * log_probability + log_amount).clamp_max(30).exp()
