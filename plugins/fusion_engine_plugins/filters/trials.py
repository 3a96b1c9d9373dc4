"""Held-out sequences, as recorded and spliced across classes, on which a filter tries its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Timeline
from fusion_engine.opinion import Opinion

# The accuracy that a filter may give up after a change of class, for what it gains at all other times.
RECOVERY_ALLOWANCE = 0.01

_TRIAL_MASSES = 100_000  # rows times K + 1 in one trial, which bounds its time and memory
_FEWEST_TRIAL_ROWS = 2_000
_PIECE_ROWS = 256
_RECOVERY_ROWS = (10, 128)
_PROLONGED_ROWS = 100
_RESTART_CHANCE = 0.3
_SHARPNESS = 8


def is_worse(filtered: Opinion, unfiltered: Opinion, targets: Tensor) -> bool:
    """Tell whether filtering leaves fewer of the opinions (N, K) right."""
    after, before = ((o.weight.argmax(-1).cpu() == targets.cpu()).sum() for o in (filtered, unfiltered))
    return bool(after < before)


@dataclass(frozen=True)
class Trial:
    """Readings (N, K + 1), and the targets (N,) to score them by; negative where a row doesn't count.

    odd: (N,) parts the rows in two for cross-checking, alike in every trial, by where they were recorded.
    """

    readings: Tensor
    targets: Tensor
    odd: Tensor
    timeline: Timeline

    @classmethod
    def joined(cls, trials: Sequence["Trial"]) -> "Trial":
        """Return the trials' rows in turn, so that all step side by side. Each one's must be in order."""
        timelines = [trial.timeline for trial in trials]
        begins = np.concatenate([own.positions()[own.order.argsort()] == 0 for own in timelines])
        dt_s = np.concatenate([own.dt_s for own in timelines])
        readings, targets, odd = map(
            torch.cat, zip(*((t.readings, t.targets, t.odd) for t in trials), strict=True)
        )
        return cls(readings, targets, odd, replace(Timeline.of(begins.cumsum()), dt_s=dt_s))

    def accuracy(self, support: Tensor) -> Tensor:
        """Return how often the true class leads in `support` (N, ..., K), shape (...)."""
        right = support.argmax(-1).movedim(0, -1) == self.targets
        return right.sum(-1) / (self.targets >= 0).sum().clamp_min(1)

    def merit(self, belief: Tensor) -> Tensor:
        """Return a smooth count (C,) of the right answers in `belief` (N, C, K), which luck moves less."""
        belief, truth = belief[self.targets >= 0], self.targets[self.targets >= 0]
        votes = (belief / belief.amax(-1, keepdim=True).clamp_min(1e-30)).clamp_min(1e-3) ** _SHARPNESS
        return (votes[torch.arange(len(truth)), :, truth] / votes.sum(-1)).sum(0)


class HeldOut:
    """The `whole` held-out data, and four trials of bounded size.

    recorded: sequences, cut so that they step side by side. restarted: the same, cut at random, as when
    a robot is switched on midway. spliced: stretches joined where their classes differ, scored after the
    joint. prolonged: long stretches of one class each, as when classes last longer than they ever did.
    pairs: (2, M) the targets of rows that follow each other.
    """

    def __init__(self, readings: Tensor, targets: Tensor, timeline: Timeline, recovery_s: float) -> None:
        rows, classes = len(timeline.order), readings.shape[1] - 1
        if len(readings) != rows or targets.shape != (rows,) or (targets >= classes).any():
            raise DataError(
                f"A timeline of {rows} rows needs as many opinions and targets below {classes}, but there "
                f"are {len(readings)} opinions and targets of shape {tuple(targets.shape)}."
            )
        self._targets, self._positions = targets.cpu().numpy()[timeline.order], timeline.positions()
        self._piece = np.cumsum(self._positions % _PIECE_ROWS == 0) - 1
        odd = torch.tensor(self._piece[timeline.order.argsort()] % 2 == 1, device=readings.device)
        self.whole = Trial(readings, targets.to(readings.device, torch.int64), odd, timeline)
        later = np.flatnonzero(self._positions)
        pairs = self._targets[np.stack([later - 1, later])]
        self.pairs = pairs[:, (pairs >= 0).all(0)]
        self.changes = int((self.pairs[0] != self.pairs[1]).sum())

        gaps_s = timeline.dt_s[timeline.dt_s > 0]
        self.period_s = float(np.median(gaps_s)) if len(gaps_s) else 1.0
        recovery_rows = max(recovery_s / self.period_s, _RECOVERY_ROWS[0])
        # Recordings that never change don't show that a class lasts for ever.
        lasting_rows = max(rows / max(len(timeline.lengths) + self.changes, 1), 1)
        self.lasting_s = self.period_s * min(lasting_rows, recovery_rows / 2)

        random, budget = np.random.default_rng(0), max(_TRIAL_MASSES // (classes + 1), _FEWEST_TRIAL_ROWS)
        self.recorded, self.restarted = self._pieces(random, budget)
        self.spliced = self._spliced(random, budget, min(round(recovery_rows), _RECOVERY_ROWS[1]))
        self.prolonged = self._prolonged(random, budget)

    def _pieces(self, random: np.random.Generator, budget: int) -> tuple[Trial, Trial]:
        piece, lengths = self._piece, np.bincount(self._piece)
        drawn = random.permutation(len(lengths))
        places = np.flatnonzero(np.isin(piece, drawn[np.cumsum(lengths[drawn]) <= budget]))
        restarts, scored = np.cumsum(random.random(len(places)) < _RESTART_CHANCE), np.ones(len(places), bool)
        return self._trial(places, piece[places], scored), self._trial(
            places, piece[places] + restarts, scored
        )

    def _spliced(self, random: np.random.Generator, budget: int, span: int) -> Trial:
        count = min(budget // (2 * span), len(self._targets))
        joints = random.integers(max(len(self._targets), 1), size=(20 * count, 2))
        left, right = self._targets[joints].T
        joints = joints[left != right][:count].repeat(span, axis=1)
        lengths = self.whole.timeline.lengths
        position, length = self._positions[joints], lengths.repeat(lengths)[joints]
        # A sequence that is too short repeats itself.
        places = joints - position + (position + np.r_[1 - span : 1, :span]) % length
        sequence, step = np.indices(places.shape).reshape(2, -1)
        return self._trial(places.ravel(), sequence, step >= span)

    def _prolonged(self, random: np.random.Generator, budget: int) -> Trial:
        by_class = self._targets.argsort(kind="stable")
        stretches = np.array_split(by_class, len(by_class) // _PROLONGED_ROWS + 1)
        places = np.concatenate([stretches[n] for n in random.permutation(len(stretches))])[:budget]
        return self._trial(places, np.arange(len(places)) // _PIECE_ROWS, np.ones(len(places), bool))

    def _trial(self, places: np.ndarray, sequence: np.ndarray, scored: np.ndarray) -> Trial:
        """Return the rows at these places in the timeline's order, as new sequences."""
        rows = self.whole.timeline.order[places]
        dt_s = np.where(self._positions[places] == 0, self.period_s, self.whole.timeline.dt_s[rows])
        targets = self.whole.targets.new_tensor(np.where(scored, self._targets[places], -1))
        timeline = replace(Timeline.of(sequence), dt_s=dt_s)
        return Trial(self.whole.readings[rows], targets, self.whole.odd[rows], timeline)
