"""The familiarity gate: a reading far from the training data counts for less, or nothing."""

from math import log
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusion_engine.components.scaling import Whitener
from fusion_engine.components.usual import usually

_DIRECTIONS = 32
# Trust starts to fall at this quantile of healthy held-out readings, times a margin for drift.
_QUANTILE, _MARGIN = 0.99, log(1.2)
# It reaches 0, and the reading is unfamiliar, where the squared distance is this many times greater still.
_FADE = log(1.8)
_OPEN = 1e4


class Filled(NamedTuple):
    """One view's B readings. rows: without gaps.

    left: (B,) from 0 to 1, the worth of the cells that were there.
    known: like `rows`, 1 for such a cell and 0 for a gap; None for all of them.
    """

    rows: Tensor
    left: Tensor
    known: Tensor | None = None

    def take(self, index: Tensor) -> "Filled":
        return Filled(self.rows[index], self.left[index], None if self.known is None else self.known[index])


class Gate(nn.Module):
    """Gives one view's vectors a trust from 0 to 1, by their Mahalanobis distance. Unfitted, it is open.

    What was filled into a gap is not held against a reading.
    marked: the vectors are features, followed by the share of the reading that was left.
    """

    limit: Tensor

    def __init__(self, width: int, marked: bool = False) -> None:
        super().__init__()
        self.width, self.marked = width, marked
        self.whitener = Whitener(width + marked, _DIRECTIONS)
        self.whitener.standardiser.mean[width:] = 1
        self.register_buffer("limit", torch.tensor(_OPEN))

    def open(self) -> None:
        self.limit.fill_(_OPEN)

    def fit(self, training: Filled, held_out: Filled) -> None:
        """Learn what is familiar from `training`, and how far healthy readings stray from `held_out`."""
        if len(training.rows) < 2 or len(held_out.rows) < 2:
            return
        # The limit must suit whole readings, even if none of these is.
        known, unseen = held_out.known, torch.zeros_like(held_out.left)
        if known is not None:
            unseen = (known.amax(0).sum() / known.sum(1)).log()
        elif self.marked:
            held_out = held_out._replace(left=torch.ones_like(unseen))
        # The final statistics know more than the first, which overstate drift, but know these very rows.
        strays = []
        for parts in ([training], [training, held_out]):
            self._adapt(parts)
            strays.append((self._log_distance(held_out) + unseen).quantile(_QUANTILE, interpolation="higher"))
        # A few readings understate how far the next may stray.
        self.limit.copy_(torch.stack(strays).mean().clamp_min(0) + _MARGIN + _FADE + 10 / len(unseen))

    def forward(self, vectors: Filled) -> Tensor:
        """Return the trust (B,) in vectors (B, D); 0 for one that isn't finite."""
        room = usually((self.limit - self._log_distance(vectors)) / _FADE, least=1)
        return torch.where(room > 0, room.clamp_max(1), 0)

    def standardised(self, rows: Tensor) -> Tensor:
        """Return vectors (B, D) in standard deviations from the training rows' mean."""
        return self.whitener.standardiser(functional.pad(rows, (0, int(self.marked))))[:, : self.width]

    def _adapt(self, parts: list[Filled]) -> None:
        rows = torch.cat([part.rows for part in parts])
        whitener = Whitener(self.width, _DIRECTIONS).to(rows.device)
        whitener.adapt(rows)
        if any(part.known is not None for part in parts):
            # Filled cells narrow a column, which would make its real values look strange.
            known = torch.cat([torch.ones_like(p.rows) if p.known is None else p.known for p in parts])
            squares = whitener.standardiser(rows).square() + 1e-6
            real = (squares * known).sum(0) / known.sum(0).clamp_min(1)
            whitener.standardiser.gain *= (squares.mean(0) / real).clamp_max(1).sqrt()
        # The mark has no part in the statistics.
        for own, learned in zip(self.whitener.buffers(), whitener.buffers(), strict=True):
            own[tuple(map(slice, learned.shape))] = learned

    def _log_distance(self, vectors: Filled) -> Tensor:
        if self.marked:
            # Any feature may have felt a gap, so all are forgiven in proportion.
            white = self.whitener(functional.pad(vectors.rows, (0, 1)))[:, :-1] * vectors.left.unsqueeze(1)
        else:
            white = self.whitener(vectors.rows)
            white = white if vectors.known is None else white * vectors.known
        return (torch.linalg.vector_norm(white, dim=-1).square() / white.shape[-1] + 1e-6).log()
