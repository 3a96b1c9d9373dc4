"""A forward filter on class transitions."""

from itertools import product
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import FilterModule
from fusion_engine_plugins.filters.fading import FadingFilter, TunedModule
from fusion_engine_plugins.filters.trials import HeldOut

_LEAKS = (0.6, 0.3, 0.1, 0.03, 0.01, 0.001)
_POWERS = (2.0, 1.4, 1.0, 0.7, 0.5)


class Markov(FadingFilter):
    """A causal forward filter on class transitions that it counts in the training sequences.

    Each class ends at its own rate, and gives way to the classes seen to follow it. A fitted share of the
    prediction is spread evenly, for changes that were never seen, and the reading's probability, raised to
    a fitted power, is the likelihood.
    """

    name: ClassVar[str] = "markov"

    def build(self, classes: int) -> FilterModule:
        return MarkovModule(self, classes)


class MarkovModule(TunedModule):
    """Its memory is the masses (K + 1); its tuning, the share spread evenly and the reading's power.

    ending_per_s: (K,) the rate at which each class ends. successors: (K, K), each row summing to 1.
    """

    ending_per_s: Tensor
    successors: Tensor

    def __init__(self, options: Markov, classes: int) -> None:
        super().__init__(options, classes, [0.0] * classes + [1.0], [0.3, 1.0])
        self.register_buffer("ending_per_s", torch.zeros(classes))
        self.register_buffer("successors", torch.eye(classes))

    def advance(self, memory: Tensor, reading: Tensor, present: Tensor, age_s: Tensor) -> Tensor:
        leak, power = self.tuning[..., :1], self.tuning[..., 1:]
        before = self.probability(memory)
        staying = before * torch.exp(-self.ending_per_s * age_s)
        moved = staying + (before - staying) @ self.successors.to(staying.dtype)
        decay = self.decay(present, age_s)
        trust = torch.where(present, decay * (1 - leak), decay)
        joint = (trust * moved + (1 - trust) / self.classes) * self.probability(reading) ** power
        posterior = joint / joint.sum(-1, keepdim=True)
        # The reading's uncertainty carries over, as far as the posterior leaves room for it.
        doubt = torch.where(present, reading[..., -1:], 1 - decay + decay * memory[..., -1:])
        even_share = torch.minimum(doubt / self.classes, posterior.amin(-1, keepdim=True))
        return torch.cat([posterior - even_share, even_share * self.classes], -1)

    def learn(self, held_out: HeldOut) -> list[tuple[float, ...]]:
        # One imagined stay and one imagined change for each class keep every transition possible.
        stays = np.eye(self.classes)
        counts = stays + (1 - stays) / max(self.classes - 1, 1)
        np.add.at(counts, tuple(held_out.pairs), 1)
        changes = counts * (1 - stays)
        self.ending_per_s.copy_(
            torch.from_numpy(np.log(counts.sum(1) / counts.diagonal()) / held_out.period_s)
        )
        self.successors.copy_(torch.from_numpy(changes / changes.sum(1, keepdims=True).clip(1e-9)))
        return [(1.0, 1.0), *product(_LEAKS, _POWERS)]
