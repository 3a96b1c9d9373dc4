"""Honest probabilities, prediction sets and abstention, for each pattern of usable views."""

from math import ceil

import torch
from torch import Tensor, nn

from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ClassifierSettings

# Up to this many views, every pattern is calibrated by itself.
_ALL_PATTERNS_UP_TO = 6
_NEVER = 2.0


def patterns_of(weakest_first: Tensor) -> Tensor:
    """Return the patterns (P, V) to calibrate. Row c holds the c weakest views.

    Those first rows stand in for any pattern that has no row of its own, so they err on the safe side.
    """
    views = len(weakest_first)
    weakest = torch.ones(views + 1, views).tril(-1)[:, weakest_first.argsort()]
    if views > _ALL_PATTERNS_UP_TO:
        return torch.cat([weakest, torch.eye(views), 1 - torch.eye(views)])
    every = (torch.arange(2**views).unsqueeze(1) >> torch.arange(views) & 1).float()
    return torch.cat([weakest, every[(every.unsqueeze(1) != weakest).any(-1).all(-1)]])


class Calibration(nn.Module):
    """For each pattern: a sharpness, the least probability in a set, and the least to answer at.

    Unfitted, it leaves probabilities as they are, rules out no class, and always answers.
    """

    patterns: Tensor
    table: Tensor

    def __init__(self, views: int, calibrate: bool, coverage: float) -> None:
        super().__init__()
        self.calibrate, self.coverage = calibrate, coverage
        self.register_buffer("patterns", patterns_of(torch.arange(views)))
        self.register_buffer("table", torch.tensor([1.0, 0.0, 0.0]).repeat(len(self.patterns), 1))

    def fit(
        self, row: int, opinions: Opinion, targets: Tensor, worth: float, settings: ClassifierSettings
    ) -> None:
        """Fit a pattern on held-out opinions (N, K) made under it, each `worth` so many independent ones."""
        scores, count = opinions.log_concentration, worth * len(targets)
        sharpness = _best_sharpness(scores, targets, count) if self.calibrate and len(targets) else 1.0
        probability = (scores * sharpness).softmax(-1)
        true_probability = probability.gather(1, targets.unsqueeze(1)).squeeze(1)
        self.table[row, 0] = sharpness
        self.table[row, 1] = _least_in_set(true_probability, worth, settings.coverage)
        if settings.max_error is not None:
            self.table[row, 2] = _least_to_answer(probability, targets, worth, settings.max_error)

    def forward(self, opinion: Opinion, usable: Tensor) -> dict[str, Tensor]:
        """Return four of an `Assessment`'s fields, for an opinion (B, K) of views so `usable` (V, B)."""
        shares = usable.T.to(self.patterns.dtype)
        used = shares.sign()
        count = used.sum(-1)
        mismatch = count.unsqueeze(1) + self.patterns.sum(-1) - 2 * used @ self.patterns.T
        least, nearest = mismatch.min(-1)
        sharpness, in_set, to_answer = self.table[torch.where(least < 0.5, nearest, count.long())].unbind(-1)
        probability = (opinion.log_concentration * sharpness.unsqueeze(1)).softmax(-1)
        top = probability.amax(-1)
        chance = 1 / opinion.classes
        # The more is gaps, the less the held-out rows say. So the threshold moves towards one under which
        # all classes together can't hold the probability that a set may miss.
        lost = ((used - shares).sum(-1) / count.clamp_min(1)).relu().sqrt()
        in_set = in_set * ((1 - self.coverage) * chance / in_set.clamp_min(1e-12)).clamp_max(1) ** lost
        doubt = torch.where(top > probability.amin(-1), ((1 - top) / (1 - chance)).clamp(0, 1), 1)
        return {
            "probability": probability,
            "uncertainty": doubt if self.calibrate else opinion.uncertainty,
            "prediction_set": probability >= in_set.minimum(top).unsqueeze(1),
            "abstain": (top < to_answer) | (count < 0.5),
        }


def _best_sharpness(scores: Tensor, targets: Tensor, count: float) -> float:
    """Return the inverse temperature of greatest likelihood, by Newton's method.

    As in Platt scaling, one row's worth of doubt keeps it finite when every row is right.
    """
    scores = scores - scores.amax(-1, keepdim=True)
    doubt = 1 / (count + 2)
    runner_up = scores.topk(2).values[:, 1].mean()
    aim = (1 - doubt) * scores.gather(1, targets.unsqueeze(1)).mean() + doubt * runner_up
    sharpness = 1.0
    for _ in range(20):
        weighted = (scores * sharpness).softmax(-1) * scores
        mean = weighted.sum(-1)
        variance = ((weighted * scores).sum(-1) - mean.square()).mean().clamp_min(1e-12)
        change = float((aim - mean.mean()) / variance)
        sharpness += min(max(change, -sharpness / 2), sharpness)
        if abs(change) < 0.01 * sharpness or not 1e-3 < sharpness < 1e3:
            break
    return sharpness


def _least_in_set(true_probability: Tensor, worth: float, coverage: float) -> float:
    """Return the split-conformal threshold; 0, which keeps every class, if the rows are too few."""
    spare = len(true_probability) - ceil(coverage * (len(true_probability) + 1 / worth))
    return float(true_probability.kthvalue(spare + 1).values) if spare >= 0 else 0.0


def _least_to_answer(probability: Tensor, targets: Tensor, worth: float, max_error: float) -> float:
    """Return the lowest confidence above which the error, with one more counted, stays in bounds."""
    confidence, predicted = probability.max(-1)
    confidence, order = confidence.sort(descending=True)
    errors = (predicted != targets)[order].cumsum(0)
    within = (worth * errors + 1) / (worth * torch.arange(1, len(targets) + 1) + 1) <= max_error
    within[:-1] &= confidence[:-1] > confidence[1:]  # a threshold can't part equal confidences
    return float(confidence[within][-1]) if within.any() else _NEVER
