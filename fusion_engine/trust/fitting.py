"""Fits the stages of the trust, each on what the learners made of rows that they never saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import FilterModule, Opinions, Timeline
from fusion_engine.opinion import Opinion
from fusion_engine.trust.calibration import Calibration, patterns_of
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
    """

    opinions: list[Opinions]
    readings: Readings
    targets: Tensor
    worth: float = 1.0
    typical: bool = True
    groups: Tensor | None = None
    times: tuple[np.ndarray, np.ndarray] | None = None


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


@torch.no_grad()
def fit_answers(trust: Trust, filtering: FilterModule | None, held: HeldOut) -> dict[str, Any]:
    """Fit the filter, then calibrate with and without it. Return how the model does on these rows."""
    whole = trust.fuse(held.opinions, held.readings)
    present, targets = (whole.usable > 0).float().cpu(), held.targets.cpu()
    right = (whole.views.weight.argmax(-1).cpu() == targets) * present
    patterns = patterns_of((right.sum(1) / present.sum(1).clamp_min(1)).argsort())
    hidden = (held.readings.showing(pattern[:, None].to(held.targets.device)) for pattern in patterns)
    stages = [torch.stack([trust.fuse(held.opinions, readings).fused.weight.cpu() for readings in hidden])]
    fused = Opinion(whole.fused.weight.cpu())
    if filtering is not None and held.times is not None:
        sequence, stamp_ns = np.unique_inverse(held.times[0])[1], held.times[1]
        timeline = Timeline.of(sequence, stamp_ns)
        with torch.enable_grad():
            filtering.fit(fused, targets, timeline)
        fused = filtering.run(fused, timeline)
        # Each pattern gets sequences of its own, so that the filter steps all of them together.
        copies = (sequence + len(sequence) * np.arange(len(patterns))[:, None]).ravel()
        tiled = Timeline.of(copies, np.tile(stamp_ns, len(patterns)))
        stages.append(filtering.run(Opinion(stages[0].flatten(0, 1)), tiled).weight.view_as(stages[0]))
    for calibration, weights in zip(trust.calibrations.cpu(), stages, strict=True):
        assert isinstance(calibration, Calibration)
        calibration.patterns.copy_(patterns)
        for row, pattern in enumerate(patterns[1:], 1):
            rows = _showing(pattern, present)
            calibration.fit(row, Opinion(weights[row, rows]), targets[rows], held.worth, trust.settings)
    return scores_of(trust.answer(fused, present, len(stages) > 1)["probability"], targets)


def scores_of(probability: Tensor, targets: Tensor) -> dict[str, Any]:
    return {
        "samples": len(targets),
        "accuracy": float((probability.argmax(-1) == targets).float().mean()),
        "nll": float(-probability.gather(1, targets.unsqueeze(1)).clamp_min(1e-12).log().mean()),
    }


def _showing(pattern: Tensor, present: Tensor) -> Tensor:
    """Return the rows that have all of the pattern's views; if they are few, those with any of them."""
    shown = pattern @ present
    whole = shown == pattern.sum()
    return whole if whole.sum() >= min(100, len(whole)) else shown > 0
