"""The familiarity gate: a reading far from the training data counts for less, or nothing."""

from math import log

import torch
from torch import Tensor, nn

from fusion_engine.components.scaling import Whitener

_DIRECTIONS = 32
# Trust starts to fall at this quantile of healthy held-out readings, times a margin for drift.
_QUANTILE, _MARGIN = 0.99, log(1.2)
# It reaches 0, and the reading is unfamiliar, where the squared distance is this many times greater still.
_FADE = log(1.8)


class Gate(nn.Module):
    """Gives one view's vectors a trust from 0 to 1, by their Mahalanobis distance. Unfitted, it is open."""

    limit: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.whitener = Whitener(width, _DIRECTIONS)
        self.register_buffer("limit", torch.tensor(1e4))

    def fit(self, training: Tensor, held_out: Tensor) -> None:
        """Learn what is familiar from `training`, and how far healthy readings stray from `held_out`."""
        if len(training) < 2 or len(held_out) < 2:
            return
        # The final statistics know more than the first, which overstate drift, but know these very rows.
        strays = []
        for known in (training, torch.cat([training, held_out])):
            self.whitener.adapt(known)
            strays.append(self._log_distance(held_out).quantile(_QUANTILE, interpolation="higher"))
        # A few readings understate how far the next may stray.
        self.limit.copy_(torch.stack(strays).mean().clamp_min(0) + _MARGIN + _FADE + 10 / len(held_out))

    def forward(self, vectors: Tensor) -> Tensor:
        """Return the trust (B,) in vectors (B, D); 0 for one that isn't finite."""
        room = (self.limit - self._log_distance(vectors)) / _FADE
        return torch.where(room > 0, room.clamp_max(1), 0)

    def _log_distance(self, vectors: Tensor) -> Tensor:
        return (self.whitener(vectors).square().mean(-1) + 1e-6).log()
