"""A Kalman filter on the fused belief."""

from itertools import product
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fusion_engine.components import FilterModule
from fusion_engine_plugins.filters.fading import FadingFilter, TunedModule
from fusion_engine_plugins.filters.order import Ordered, OrderModule
from fusion_engine_plugins.filters.trials import HeldOut

_NOISE_FLOOR = 0.1
_SURPRISE_STEEPNESS = 6.5
_MOST_ORDERED_CLASSES = 100  # an order has 7 K^2 factors to fit and to save
_PASS_THROUGH = 1e20
_PROCESS_NOISE_PER_ROW = np.geomspace(4, 0.0005, 12)
_SURPRISE_NOISE = (0.0, 0.15, 0.4, 1.0, 2.5, 6.0)


class Kalman(FadingFilter):
    """A causal Kalman filter on the fused belief, with one variance P for all classes (KPHD-Net, III-B).

    For a reading z (probability p, uncertainty u), dt after the last one and so perhaps overdue:

        R = measurement_noise (0.1 + u + 1 - |p|^2)
        Q = process_noise dt + surprise_noise exp(-6.5 K p . p_x)
        k = exp(-overdue / decay_s) R / (P + Q + R),   x = k x + (1 - k) z,   P = (1 - k) R

    p_x is the state's probability. Without a reading the belief only decays, by exp(-dt / decay_s), into
    uncertainty.
    """

    name: ClassVar[str] = "kalman"
    process_noise: float | None = Field(
        None, ge=0, le=1e12, description="Variance gained each second; by default fitted. Less smooths more."
    )
    surprise_noise: float | None = Field(
        None,
        ge=0,
        le=1e12,
        description="Variance gained when a sure reading contradicts a sure state; by default fitted with "
        "the process noise, and 0 where that is given.",
    )
    measurement_noise: float = Field(
        1.0,
        ge=1e-12,
        le=1e6,
        description="Scales every reading's variance, against the noises that are given.",
    )
    learn_order: bool = Field(
        True, description="Where up to 100 classes follow an order, weigh each reading by those before it."
    )

    def build(self, classes: int) -> FilterModule:
        main = self._main(classes)
        ordered = self.learn_order and classes <= _MOST_ORDERED_CLASSES
        return Ordered(OrderModule(self, classes), main) if ordered else main

    def _main(self, classes: int) -> "KalmanModule":
        return KalmanModule(self, classes)


class KalmanModule(TunedModule):
    """Its memory is the masses (K + 1) and their variance; its tuning, the process and surprise noise."""

    options: Kalman

    def __init__(self, options: Kalman, classes: int) -> None:
        process_noise = options.measurement_noise if options.process_noise is None else options.process_noise
        memory = [0.0] * classes + [1.0, options.measurement_noise]
        super().__init__(options, classes, memory, [process_noise, options.surprise_noise or 0.0])

    def advance(self, memory: Tensor, reading: Tensor, present: Tensor, age_s: Tensor) -> Tensor:
        keep, gain, noise = self.shares(memory, reading, present, age_s)
        return torch.cat([keep * memory[..., :-1] + gain * reading, gain * noise], -1)

    def shares(
        self, memory: Tensor, reading: Tensor, present: Tensor, age_s: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the old state's share, the reading's share and its variance, (..., 1) each."""
        probability = self.probability(reading)
        sharpness = probability.square().sum(-1, keepdim=True)
        noise = self.options.measurement_noise * (reading[..., -1:] - sharpness + (1 + _NOISE_FLOOR))
        agreement = (probability * self.probability(memory[..., :-1])).sum(-1, keepdim=True)
        surprise = torch.exp(agreement * (-_SURPRISE_STEEPNESS * self.classes))
        variance = memory[..., -1:] + self.tuning[..., :1] * age_s + self.tuning[..., 1:] * surprise
        variance = torch.where(present, variance, 0.0)
        decay = self.decay(present, age_s)
        # Each share is its own quotient: one minus the other would round a small share to zero.
        total = variance + noise
        return decay * noise / total, (variance + (1 - decay) * noise) / total, noise

    def learn(self, held_out: HeldOut) -> list[tuple[float, ...]]:
        given, scale = self.options, self.options.measurement_noise
        if given.process_noise is not None:
            return [(given.process_noise, given.surprise_noise or 0.0)]
        surprises = (
            [scale * s for s in _SURPRISE_NOISE] if given.surprise_noise is None else [given.surprise_noise]
        )
        return [(_PASS_THROUGH, 0.0), *product(scale * _PROCESS_NOISE_PER_ROW / held_out.period_s, surprises)]
