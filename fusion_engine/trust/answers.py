"""Fits the last stages on held-out opinions: the filter, and the calibration before and after it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import FilterModule, Timeline
from fusion_engine.opinion import Opinion
from fusion_engine.trust.calibration import Calibration, patterns_of
from fusion_engine.trust.fitting import HeldOut
from fusion_engine.trust.stack import Trust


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
    # Groups of one row each are independent rows.
    groups = None if held.groups is None or held.groups.bincount().max() < 2 else held.groups.cpu()
    for calibration, weights in zip(trust.calibrations.cpu(), stages, strict=True):
        assert isinstance(calibration, Calibration)
        calibration.patterns.copy_(patterns)
        for row, pattern in enumerate(patterns[1:], 1):
            rows = _showing(pattern, present)
            opinions, units = Opinion(weights[row, rows]), None if groups is None else groups[rows]
            calibration.fit(row, opinions, targets[rows], units, held.worth)
    answer = trust.answer(fused, present, len(stages) > 1)
    return scores_of(answer["probability"], targets) | {
        "answered": float((~answer["abstain"]).float().mean())
    }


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
