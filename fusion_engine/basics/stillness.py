"""Finds the channels that are stiller, for longer, than in training. Batch and live both use it.

A channel's motion is its range within a window, or for a row of single values its step since the last row.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .stamps import NS_PER_S

# A view is left out once more than this share of its channels is stuck.
_MOST_STUCK = 0.5


class Rest(NamedTuple):
    """What a sequence carries on. last: (C,) each channel's last value. still_ns: (C,) since it moved."""

    last: np.ndarray
    still_ns: np.ndarray


def motion(rows: np.ndarray, last: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's motion (N, C), NaN where gaps hide it, and the new `last`.

    rows: (N, T, C) in order of time. firsts: (N, 1), true where a sequence begins.
    """
    known = np.isfinite(rows)
    is_whole = known.all()
    if not is_whole:
        rows = np.where(known, rows, np.nan)
    steps = rows.shape[1]
    if steps > 1:
        lines = np.ascontiguousarray(rows.transpose(0, 2, 1))  # numpy is slow along a strided axis
        ranges = np.fmax.reduce(lines, 2) - np.fmin.reduce(lines, 2)
        return ranges if is_whole else np.where(2 * known.sum(1) > steps, ranges, np.nan), last
    held = np.concatenate([last[None], rows[:, 0]])
    if not is_whole:  # A step spans a gap, but not the start of a sequence.
        sources = np.maximum.accumulate((known[:, 0] | firsts) * np.arange(1, len(held))[:, None])
        held[1:] = np.take_along_axis(held, sources, 0)
    return np.where(firsts, np.nan, np.abs(rows[:, 0] - held[:-1])), held[-1]


@dataclass(frozen=True)
class Stillness:
    """How still one sensor's C channels may be.

    tolerance: (C,) a channel that moves no more than this is still; negative if it can't be stuck.
    limit_ns: (C,) it is stuck when still for longer.
    period_ns: the most that a row counts for. So neither a silence nor asking too often proves anything.
    """

    tolerance: np.ndarray
    limit_ns: np.ndarray
    period_ns: int

    @classmethod
    def of(cls, origin: Mapping[str, Any]) -> Stillness | None:
        """Return what training left in a view's `origin`, if anything."""
        found = origin.get("stillness")
        if not found:
            return None
        period_ns = max(round(found["period_s"] * NS_PER_S), 1)
        limit_ns = (np.array(found["limit_rows"]) * period_ns).astype(np.int64)
        return cls(np.array(found["tolerance"], np.float32), limit_ns, period_ns)

    def start(self) -> Rest:
        return Rest(np.full_like(self.tolerance, np.nan), np.zeros_like(self.limit_ns))

    def along(
        self, rest: Rest, rows: np.ndarray, firsts: np.ndarray, gaps_ns: np.ndarray
    ) -> tuple[np.ndarray, Rest]:
        """Return for how long each channel has been still (N, C), and what to carry on with.

        rows, firsts: as for `motion`. gaps_ns: (N, 1) the time since the row before.
        """
        moves, last = motion(rows, rest.last, firsts)
        gained = (moves <= self.tolerance) * np.minimum(np.maximum(gaps_ns, 1), self.period_ns)
        total = gained.cumsum(0) + rest.still_ns
        still_ns = total - np.maximum.accumulate((total - gained) * ((moves > self.tolerance) | firsts))
        return still_ns, Rest(last, still_ns[-1])

    def gaps(self, still_ns: np.ndarray) -> np.ndarray:
        """Return (N, C): true for a stuck channel, and for all of a row's where too few remain."""
        stuck = still_ns > self.limit_ns
        return stuck | (stuck.sum(1, keepdims=True) > _MOST_STUCK * stuck.shape[1])
