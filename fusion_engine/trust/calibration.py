"""Honest probabilities, prediction sets and abstention, for each pattern of usable views."""

import torch
from torch import Tensor, nn

from fusion_engine.components.shortcuts import softmax
from fusion_engine.components.usual import usually
from fusion_engine.opinion import Opinion
from fusion_engine.trust.thresholds import NEVER, least_in_set, least_to_answer, worth_in_groups

# Up to this many views, every pattern is calibrated by itself.
_ALL_PATTERNS_UP_TO = 6
# Even probabilities are within this of chance, and their uncertainty must be exactly 1.
_ROUNDING = 2e-7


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
    """For each pattern: a sharpness, the least probability to answer at, and each class's least in a set.

    Unfitted, it leaves probabilities as they are, rules out no class, and always answers.
    """

    patterns: Tensor
    table: Tensor

    def __init__(
        self, views: int, classes: int, calibrate: bool, coverage: float, max_error: float | None
    ) -> None:
        super().__init__()
        self.calibrate, self.coverage, self.max_error = calibrate, coverage, max_error
        self.register_buffer("patterns", patterns_of(torch.arange(views)))
        self.register_buffer("table", torch.eye(1, 2 + classes).repeat(len(self.patterns), 1))

    def fit(self, row: int, opinions: Opinion, targets: Tensor, groups: Tensor | None, worth: float) -> None:
        """Fit a pattern on held-out opinions (N, K) made under it.

        groups: (N,) numbers. worth: how many independent samples a row stands for, groups aside.
        """
        max_error = self.max_error
        if not len(targets):
            self.table[row] = torch.eye(1, self.table.shape[1])[0]
            self.table[row, 1] = 0 if max_error is None else NEVER
            return
        scores = opinions.log_concentration
        sharpness = best_sharpness(scores, targets, worth * len(targets)) if self.calibrate else 1.0
        probability = _sharpened(opinions, sharpness)
        confidence, predicted = probability.max(-1)
        wrong, units = (predicted != targets).numpy(), None if groups is None else groups.numpy()
        self.table[row, 0] = sharpness
        self.table[row, 1] = (
            0 if max_error is None else least_to_answer(confidence.numpy(), wrong, worth, units, max_error)
        )
        worth *= 1 if units is None else worth_in_groups(wrong, units)[-1]
        in_set = least_in_set(probability.numpy(), targets.numpy(), worth, self.coverage)
        self.table[row, 2:] = torch.from_numpy(in_set)

    def forward(self, opinion: Opinion, usable: Tensor) -> dict[str, Tensor]:
        """Return four of an `Assessment`'s fields, for an opinion (B, K) of views so `usable` (V, B)."""
        shares = usable.T.to(self.patterns.dtype)
        used = shares.sign()
        count = used.sum(-1)
        sharpness, to_answer, in_set = self._row_for(used).split([1, 1, opinion.classes], -1)
        probability = _sharpened(opinion, sharpness)
        top = probability.amax(-1)
        chance = 1 / opinion.classes
        # The more is gaps, the less the held-out rows say. So the threshold moves towards one under which
        # all classes together can't hold the probability that a set may miss.
        lost = ((used - shares).sum(-1) / count.clamp_min(1)).relu().sqrt().unsqueeze(1)
        in_set = in_set * ((1 - self.coverage) * chance / in_set.clamp_min(1e-12)).clamp_max(1) ** lost
        if self.max_error is not None:
            # Likewise, fewer sure answers make up for unsure ones, until each must keep the bound by itself.
            to_answer = to_answer + (1 - self.max_error - to_answer).relu() * lost
        is_uneven = usually(top, least=chance + 2 * _ROUNDING) > chance + _ROUNDING
        doubt = torch.where(is_uneven, ((1 - top) / (1 - chance)).clamp(0, 1), 1)
        return {
            "probability": probability,
            "uncertainty": doubt if self.calibrate else opinion.uncertainty,
            "prediction_set": probability >= in_set.minimum(top.unsqueeze(1)),
            "abstain": (top < to_answer.squeeze(1)) | (count < 0.5),
        }

    def probability(self, opinion: Opinion, usable: Tensor) -> Tensor:
        return _sharpened(opinion, self._row_for(usable.T.to(self.patterns.dtype).sign())[:, :1])

    def _row_for(self, used: Tensor) -> Tensor:
        """Return the table's rows (B, 2 + K) for the views that are `used` (B, V), 1 or 0."""
        count = used.sum(-1)
        mismatch = count.unsqueeze(1) + self.patterns.sum(-1) - 2 * used @ self.patterns.T
        least, nearest = mismatch.min(-1)
        return self.table[torch.where(least < 0.5, nearest, count.long())]


def _sharpened(opinion: Opinion, sharpness: Tensor | float) -> Tensor:
    return softmax(opinion.log_concentration * sharpness)


def best_sharpness(scores: Tensor, targets: Tensor, count: float) -> float:
    """Return the inverse temperature of greatest likelihood, by Newton's method.

    As in Platt scaling, one row's worth of doubt keeps it finite when every row is right.
    """
    scores = scores - scores.amax(-1, keepdim=True)
    doubt = 1 / (count + 2)
    runner_up = scores.topk(2).values[:, 1].mean()
    aim = (1 - doubt) * scores.gather(1, targets.unsqueeze(1)).mean() + doubt * runner_up
    sharpness = 1.0
    for _ in range(20):
        weighted = softmax(scores * sharpness) * scores
        mean = weighted.sum(-1)
        variance = ((weighted * scores).sum(-1) - mean.square()).mean().clamp_min(1e-12)
        change = float((aim - mean.mean()) / variance)
        sharpness += min(max(change, -sharpness / 2), sharpness)
        if abs(change) < 0.01 * sharpness or not 1e-3 < sharpness < 1e3:
            break
    return sharpness
