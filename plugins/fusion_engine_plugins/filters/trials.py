"""Tries a filter's candidate tunings on held-out sequences, as recorded and spliced across classes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Timeline
from fusion_engine.opinion import Opinion

# Given readings (N, K + 1) and their timeline, it returns each candidate's masses, (N, C, K + 1).
Candidates = Callable[[Tensor, Timeline], Tensor]

_TRIAL_MASSES = 100_000  # rows times K + 1 in one trial, which bounds its time and memory
_FEWEST_TRIAL_ROWS = 2_000
_PIECE_ROWS = 256
_RECOVERY_ROWS = (10, 128)
_SHARPNESS = 8


class HeldOut:
    """Held-out readings (N, K + 1) with their targets (N,), of which negative ones are unknown.

    period_s: the usual time between rows. pairs: (2, M) the targets of rows that follow each other.
    """

    def __init__(self, readings: Tensor, targets: Tensor, timeline: Timeline, recovery_s: float) -> None:
        rows, classes = len(timeline.order), readings.shape[1] - 1
        if len(readings) != rows or targets.shape != (rows,) or (targets >= classes).any():
            raise DataError(
                f"A timeline of {rows} rows needs as many opinions and targets below {classes}, but there "
                f"are {len(readings)} opinions and targets of shape {tuple(targets.shape)}."
            )
        self.readings, self.timeline = readings, timeline
        self.targets = targets.cpu().numpy().astype(np.int64)
        self.positions = timeline.positions()
        gaps_s = timeline.dt_s[timeline.dt_s > 0]
        self.period_s = float(np.median(gaps_s)) if len(gaps_s) else 1.0
        self.recovery_s = max(recovery_s, _RECOVERY_ROWS[0] * self.period_s)
        self.trial_rows = max(_TRIAL_MASSES // (classes + 1), _FEWEST_TRIAL_ROWS)
        later = np.flatnonzero(self.positions)
        pairs = self.targets[timeline.order[np.stack([later - 1, later])]]
        self.pairs = pairs[:, (pairs >= 0).all(0)]

    def persistence_s(self) -> float:
        """Return how long a class lasts. Recordings that never change don't show that it lasts for ever."""
        spells = len(self.timeline.lengths) + np.count_nonzero(self.pairs[0] != self.pairs[1])
        lasting_s = self.period_s * max(len(self.targets) / max(spells, 1), 1)
        return min(lasting_s, self.recovery_s / 2)

    def best(self, candidates: Candidates) -> int:
        """Return the best candidate among those that are right as often as the first, in both trials."""
        random = np.random.default_rng(0)
        hits, merit = self._score(candidates, *self._pieces(random))
        hits_after_change, _ = self._score(candidates, *self._splices(random))
        harmless = (hits >= hits[0]) & (hits_after_change >= hits_after_change[0])
        return int(torch.where(harmless, merit, -1).argmax())

    def is_harmed_by(self, filtered: Opinion) -> bool:
        before, after = (
            np.count_nonzero(support.argmax(-1).cpu().numpy() == self.targets)
            for support in (self.readings[:, :-1], filtered.weight)
        )
        return after < before

    def _pieces(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows, lengths and scored mask of recorded sequences, cut so as to step side by side."""
        piece = np.cumsum(self.positions % _PIECE_ROWS == 0) - 1
        lengths = np.bincount(piece)
        drawn = random.permutation(len(lengths))
        drawn = drawn[np.cumsum(lengths[drawn]) <= self.trial_rows]
        rows = self.timeline.order[np.isin(piece, drawn)]
        return rows, lengths[np.sort(drawn)], np.ones(len(rows), bool)

    def _splices(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the same for stretches joined where their classes differ, scored after the joint."""
        span = min(round(self.recovery_s / self.period_s), _RECOVERY_ROWS[1])
        order, lengths = self.timeline.order, self.timeline.lengths
        count = min(self.trial_rows // (2 * span), len(order))
        joints = random.integers(max(len(order), 1), size=(20 * count, 2))
        left, right = self.targets[order[joints]].T
        joints = joints[left != right][:count].repeat(span, axis=1)
        offsets = np.r_[1 - span : 1, :span]
        # A sequence that is too short repeats itself.
        position, length = self.positions[joints], lengths.repeat(lengths)[joints]
        rows = order[joints - position + (position + offsets) % length]
        return rows.ravel(), np.full(len(rows), 2 * span), np.tile(np.arange(2 * span) >= span, len(rows))

    def _score(
        self, candidates: Candidates, rows: np.ndarray, lengths: np.ndarray, scored: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return each candidate's right answers, and a smooth count of them that luck moves less."""
        layout = Timeline.of(np.arange(len(lengths)).repeat(lengths))
        dt_s = self.timeline.dt_s.copy()
        dt_s[self.timeline.order[self.positions == 0]] = self.period_s
        masses = candidates(self.readings[rows], Timeline(layout.order, layout.lengths, dt_s[rows]))
        scored = scored & (self.targets[rows] >= 0)
        belief = masses[np.flatnonzero(scored), :, :-1]
        truth = torch.from_numpy(self.targets[rows[scored]]).to(belief.device)
        top, answer = belief.max(-1)
        votes = (belief / top.clamp_min(1e-30).unsqueeze(-1)).clamp_min(1e-3) ** _SHARPNESS
        merit = votes[torch.arange(len(truth)), :, truth] / votes.sum(-1)
        return (answer == truth.unsqueeze(1)).sum(0), merit.sum(0)
