"""What some learners are worth, alone or together, on held-out rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fusion_engine.components import Opinions
from fusion_engine.settings.model import ClassifierSettings
from fusion_engine.trust.fitting import thinned, weighing_rows
from fusion_engine.trust.weights import Voices, Weights


class Worth(NamedTuple):
    """accuracy: on whole samples. loss: the mean cross-entropy of those, and of them with views hidden."""

    accuracy: float
    loss: float


class Appraisal:
    """Weighs any choice of the named learners on the same rows. present: (V, N). targets: (N,)."""

    def __init__(
        self, settings: ClassifierSettings, opinions: Mapping[str, Opinions], present: Tensor, targets: Tensor
    ) -> None:
        rows, every = weighing_rows(list(opinions.values())), list(opinions.values())
        cases = [Voices.of(every, say, settings.pseudo_view) for say in (present, present * thinned(present))]
        self.voices, self.targets = Voices.joined(cases, rows), targets[rows]
        self.names, self.rule = list(opinions), settings.rule
        self.known: dict[tuple[str, ...], Worth] = {}

    @torch.no_grad()
    def __call__(self, names: Sequence[str]) -> Worth:
        if tuple(names) not in self.known:
            voices = self.voices._replace(learners=[self.voices.learners[self.names.index(n)] for n in names])
            weights = Weights(len(names), len(voices.say), voices.learners[0].shape[-1], self.rule).to(
                self.targets.device
            )
            loss = weights.fit(voices, self.targets.repeat(2)).mean()
            right = weights(voices).weight[: len(self.targets)].argmax(-1) == self.targets
            self.known[tuple(names)] = Worth(float(right.float().mean()), float(loss))
        return self.known[tuple(names)]
