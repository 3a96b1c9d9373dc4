"""Fits the stages of the trust, each on what the learners made of rows that they never saw."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import Opinions
from fusion_engine.opinion import Opinion
from fusion_engine.trust.carry_over import carrying_views
from fusion_engine.trust.gate import Filled
from fusion_engine.trust.stack import Readings, Trust
from fusion_engine.trust.weights import Voices

_WEIGHING_CELLS = 400_000
# Each view's vectors, and where they are present (V, N).
Vectors = tuple[list[Filled], Tensor]


@dataclass(frozen=True)
class HeldOut:
    """N rows, with each learner's opinions from before it saw them.

    worth: how many independent samples a row stands for, at most 1.
    typical: whether the classes are as common among these rows as among all training rows.
    groups: (N,) numbers, where whole groups were held out.
    times: each row's sequence and stamp in nanoseconds, if there is a filter to fit.
    stressed: the numbers of rows that the weights must suit, each as often as it should count.
    """

    opinions: list[Opinions]
    readings: Readings
    targets: Tensor
    worth: float = 1.0
    typical: bool = True
    groups: Tensor | None = None
    times: tuple[np.ndarray, np.ndarray] | None = None
    stressed: Tensor | None = None


@torch.no_grad()
def fit_familiarity(trust: Trust, training: Vectors, held_out: Vectors, is_output: list[bool]) -> None:
    """Fit the gates and the views' coherence on training rows, with thresholds from held-out ones."""
    parts = [
        (views, present * torch.stack([x.left > 0 for x in views])) for views, present in (training, held_out)
    ]
    for v, gate in enumerate(trust.gates if trust.settings.gate else ()):
        gate.fit(*(views[v].take(present[v] > 0) for views, present in parts))
    if trust.settings.cross_check:
        # Other classifiers' outputs hold nothing but the class, which dissent weighs already.
        rich = ~torch.tensor(is_output, device=training[1].device).unsqueeze(1)
        trust.cross_check.coherence.fit(
            *(([x.rows for x in views], present * rich) for views, present in parts)
        )


@torch.no_grad()
def fit_weights(trust: Trust, held: HeldOut) -> None:
    """Fit how far each opinion counts: in the cross-check, and then in the fusion."""
    opinions, readings, targets, check = held.opinions, held.readings, held.targets, trust.cross_check
    views, some = torch.stack([each.views.weight for each in opinions]), weighing_rows(opinions)
    if held.stressed is not None:
        some = torch.cat(
            [some[~torch.isin(some, held.stressed)], held.stressed[:: len(held.stressed) // len(some) + 1]]
        )
    check.fit_honesty(views[:, :, some], readings.trust[:, some], targets[some])
    pooled = check.pooled(opinions)

    def losses(shown: Tensor) -> Tensor:
        voices = Voices.of(opinions, readings.trust * shown, trust.settings.pseudo_view)
        return trust.weights.fit(Voices.joined([voices], some), targets[some])

    if held.groups is not None:
        heard = Opinion(pooled.weight * readings.trust.unsqueeze(-1))
        trust.carrying.copy_(carrying_views(heard[:, some], targets[some], held.groups[some], losses))
    check.fit_suspicion(pooled, trust.heeded(readings.trust), readings.coherence, targets)
    cases = (readings, readings.showing(thinned(readings.trust)))
    voices = Voices.joined([trust.voices(opinions, case)[0] for case in cases], some)
    trust.weights.fit(voices, targets[some].repeat(2), held.typical)


def weighing_rows(opinions: list[Opinions]) -> Tensor:
    """Return the numbers of as many held-out rows as are quick to fit weights on."""
    views, rows, classes = opinions[0].views.weight.shape
    return torch.randperm(rows)[: max(256, _WEIGHING_CELLS // (views * classes))]


def thinned(like: Tensor) -> Tensor:
    """Return which views to show (V, N), so that weights suit samples that lack some, too."""
    return torch.rand_like(like) < 0.6
