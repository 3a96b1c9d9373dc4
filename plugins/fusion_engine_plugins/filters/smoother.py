"""The Kalman filter, followed by a pass backwards in time."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.fading import faded
from fusion_engine.components import Timeline
from fusion_engine.opinion import Opinion
from fusion_engine_plugins.filters.fading import as_opinion
from fusion_engine_plugins.filters.kalman import Kalman, KalmanModule


class KalmanSmoother(Kalman):
    """The Kalman filter and then a Rauch-Tung-Striebel smoother. It looks ahead: for recordings only."""

    name: ClassVar[str] = "kalman_smoother"

    def _main(self, classes: int) -> KalmanModule:
        return SmootherModule(self, classes)


class SmootherModule(KalmanModule):
    """A row without a reading gets the nearest smoothed reading, decayed by the time between them."""

    causal = False

    def run(self, opinions: Opinion, timeline: Timeline) -> Opinion:
        readings = self.read(opinions).detach()
        forward = (
            timeline.scan(self._record, self.start(len(timeline.lengths)), readings).double().cpu().numpy()
        )
        present = (readings[:, -1] < 1).cpu().numpy()
        vacuous = np.eye(self.classes + 1)[-1]
        masses = np.tile(vacuous, (len(readings), 1))
        for rows in timeline.sequences():
            if (seen := present[rows]).any():
                time_s = timeline.dt_s[rows].cumsum(dtype=np.float64)
                nearest = np.searchsorted((time_s[seen][1:] + time_s[seen][:-1]) / 2, time_s)
                nearest[seen] = np.arange(seen.sum())  # rows may share a stamp
                decay = np.exp(-np.abs(time_s - time_s[seen][nearest]) / float(self.decay_s))[:, None]
                masses[rows] = decay * _smoothed(forward[rows[seen]])[nearest] + (1 - decay) * vacuous
        return as_opinion(torch.from_numpy(masses).to(readings))

    def _record(self, state: Tensor, reading: Tensor, dt_s: Tensor) -> tuple[Tensor, Tensor]:
        """Step, and put out the masses, their variance, and the share of the old state that was kept."""
        keep, _, _ = self.shares(*self.unpack(state, reading, dt_s))
        state, _ = self.carry(state, reading, dt_s)
        return state, torch.cat([state[:, :-1], keep], -1)


def _smoothed(forward: np.ndarray) -> np.ndarray:
    """Return the smoothed masses (T, K + 1) of one sequence's recorded steps."""
    masses, variance, keep = forward[:, :-2], forward[:, -2:-1], forward[:, -1:]
    predicted = variance[1:] / np.maximum(keep[1:], 1e-30)  # an update scales the variance by `keep`
    # Rauch-Tung-Striebel: each state moves towards the next smoothed one, by P / (P + Q).
    gain = np.vstack([variance[:-1] / np.maximum(predicted, variance[:-1]), [[0.0]]])
    return faded(((1 - gain) * masses)[::-1], gain[::-1])[::-1]
