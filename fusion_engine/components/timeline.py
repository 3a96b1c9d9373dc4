"""The order in which a filter meets rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.errors import DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.timeline import in_time_order

Step = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

# A step on this many numbers costs little more than one on a few.
_NUMBERS_AT_ONCE = 8192
_SHORTEST_PIECE, _FEWEST_PIECES = 48, 12
# A state that remembers more pieces than this is stepped through them one after the other.
_PATIENCE = 64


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

    def scan(self, step: Step, state: Tensor, rows: Tensor) -> Tensor:
        """Return, by row number, the outputs of `step(state, rows, dt_s) -> (state, output)`.

        All sequences step together from `state` (S, ...). Long ones are cut into pieces that do so too,
        each from a guess. A piece is stepped again until it starts where the one before it ends, which is
        soon, since filters forget. So `step` must be pure, and may meet a row several times.
        """
        if len(rows) != len(self.order):
            raise DataError(
                f"There are {len(rows)} rows but the timeline has {len(self.order)}. Build it on these rows."
            )
        positions, size = self.positions(), self._piece_rows(state)
        firsts = np.flatnonzero(positions % size == 0)
        lengths, follows = np.diff(firsts, append=len(rows)), positions[firsts] > 0
        sequence, leads = np.cumsum(~follows) - 1, np.append(follows[1:], False)
        starts, stale = state[sequence], np.ones(len(firsts), bool)
        for attempt in count():
            due = np.flatnonzero(stale)
            if attempt >= _PATIENCE:
                due = due[np.unique(sequence[due], return_index=True)[1]]
            due = due[np.argsort(-lengths[due], kind="stable")]
            numbers, stepped, ends = self._side_by_side(step, starts[due], rows, firsts[due], lengths[due])
            if attempt == 0:
                outputs, starts = torch.empty_like(stepped), starts.to(ends.dtype)
            outputs.index_copy_(0, numbers, stepped)
            # Only pieces of full length lead to another, and those come first.
            leading = np.flatnonzero(leads[due])
            ends, following = ends[leading], due[leading] + 1
            stale[due] = False
            moved = _differ(ends, starts[following])
            stale[following[moved]], starts[following[moved]] = True, ends[moved]
            if not stale.any():
                break
        return outputs

    def _piece_rows(self, state: Tensor) -> int:
        longest, lanes = int(self.lengths.max(initial=1)), _NUMBERS_AT_ONCE // max(state[:1].numel(), 1)
        size = max(_SHORTEST_PIECE, len(self.order) // max(lanes, 4 * _FEWEST_PIECES))
        return size if longest > _FEWEST_PIECES * size else longest

    def _side_by_side(
        self, step: Step, state: Tensor, rows: Tensor, firsts: np.ndarray, lengths: np.ndarray
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Step through stretches of `order`, longest first, each of which leaves the batch when it ends.

        Return their row numbers, those rows' outputs, and the states in which the longest ended.
        """
        running = len(lengths) - np.bincount(lengths, minlength=2).cumsum()[:-1]
        steps = np.arange(len(running)).repeat(running)
        stretches = np.arange(len(steps)) - (running.cumsum() - running)[steps]
        packed = self.order[firsts[stretches] + steps]
        numbers = torch.from_numpy(packed).to(rows.device)
        batches = rows.index_select(0, numbers).split(running.tolist())
        gaps_s = torch.from_numpy(self.dt_s[packed]).to(rows).split(running.tolist())
        outputs = []
        for batch, dt_s in zip(batches, gaps_s, strict=True):
            state, output = step(state[: dt_s.shape[0]], batch, dt_s)
            outputs.append(output)
        return numbers, torch.cat(outputs), state


def _differ(states: Tensor, others: Tensor) -> np.ndarray:
    """Return which of the states (B, ...) are further from the others than rounding explains."""
    room = 8 * torch.finfo(states.dtype).eps if states.is_floating_point() else 0
    # Relative only: the smallest masses count, since calibration takes their logarithms.
    alike = torch.isclose(states, others, rtol=room, atol=0, equal_nan=True)
    return ~alike.unsqueeze(-1).flatten(1).all(1).cpu().numpy()
