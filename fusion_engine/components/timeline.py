"""The order in which a filter meets rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fusion_engine.basics.stamps import NS_PER_S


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
        order = np.lexsort((np.arange(len(codes)) if stamp_ns is None else stamp_ns, codes, -lengths[codes]))
        gaps_s = 1.0 if stamp_ns is None else np.diff(stamp_ns[order]) / NS_PER_S
        dt_s = np.zeros(len(order), np.float32)
        dt_s[order[1:]] = np.where(np.diff(codes[order]) == 0, gaps_s, 0)
        return cls(order, np.sort(lengths)[::-1].copy(), dt_s)

    def sequences(self) -> list[np.ndarray]:
        """Return the row numbers of each sequence."""
        return np.split(self.order, np.cumsum(self.lengths)[:-1])

    def steps(self) -> list[np.ndarray]:
        """Return the row numbers at each time step. The sequences still running are always the first."""
        starts = np.cumsum(self.lengths) - self.lengths
        running = np.searchsorted(-self.lengths, -np.arange(self.lengths[0]), side="left")
        return [self.order[starts[:count] + step] for step, count in enumerate(running)]
