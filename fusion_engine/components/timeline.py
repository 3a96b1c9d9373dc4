"""The order in which a filter meets rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.timeline import in_time_order


@dataclass(frozen=True, eq=False)
class Timeline:
    """N rows sorted into sequences, longest first, each in time order.

    order: (N,) row numbers, sequence after sequence. lengths: (S,) rows in each sequence.
    dt_s: (N,) by row number, the time since the sequence's previous row; 0 for its first.
    """

    order: np.ndarray
    lengths: np.ndarray
    dt_s: np.ndarray

    @classmethod
    def of(cls, sequence: np.ndarray, stamp_ns: np.ndarray | None = None) -> Timeline:
        """Return the timeline of rows in any order. Without stamps, rows are in order, a second apart."""
        _, codes, lengths = np.unique(sequence, return_inverse=True, return_counts=True)
        order = in_time_order(codes - len(lengths) * lengths[codes], stamp_ns, len(codes))
        gaps_s = 1.0 if stamp_ns is None else np.diff(stamp_ns[order]) / NS_PER_S
        dt_s = np.zeros(len(order), np.float32)
        dt_s[order[1:]] = np.where(np.diff(codes[order]) == 0, gaps_s, 0)
        return cls(order, np.sort(lengths)[::-1].copy(), dt_s)

    def sequences(self) -> list[np.ndarray]:
        """Return the row numbers of each sequence."""
        return np.split(self.order, np.cumsum(self.lengths))[:-1]

    def positions(self) -> np.ndarray:
        """Return, for each entry of `order`, how many rows of its sequence come before it."""
        return np.arange(len(self.order)) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    def scan(
        self, step: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]], state: Tensor, rows: Tensor
    ) -> Tensor:
        """Return, by row number, the outputs of `step(state, rows, dt_s) -> (state, output)`.

        All sequences step together from `state` (S, ...), and each leaves the batch when it ends.
        """
        if len(rows) != len(self.order):
            raise DataError(
                f"There are {len(rows)} rows but the timeline has {len(self.order)}. Build it on these rows."
            )
        positions = self.positions()
        running = np.bincount(positions, minlength=1)
        # Rows are packed step after step. The sequences still running are the first, and keep their rank.
        places, packed = np.empty_like(self.order), np.empty_like(self.order)
        ranks = np.arange(len(self.lengths)).repeat(self.lengths)
        places[self.order] = (running.cumsum() - running)[positions] + ranks
        packed[places] = np.arange(len(places))
        batches = rows.index_select(0, torch.from_numpy(packed).to(rows.device)).split(running.tolist())
        gaps_s = torch.from_numpy(self.dt_s[packed]).to(rows).split(running.tolist())
        outputs = []
        for batch, dt_s in zip(batches, gaps_s, strict=True):
            state, output = step(state[: dt_s.shape[0]], batch, dt_s)
            outputs.append(output)
        return torch.cat(outputs).index_select(0, torch.from_numpy(places).to(rows.device))
