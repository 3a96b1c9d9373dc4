"""Watches one sensor's rows, as they come, for channels that are stuck."""

from __future__ import annotations

import sys

import numpy as np

from ..basics.stillness import Rest, Stillness

_NOT_FIRST, _FLOAT32 = np.zeros((1, 1), bool), np.dtype(np.float32)
# The byte of a float32 with its sign and most of its exponent. It is 7F or FF in NaN and in infinity.
_HIGH_BYTES = slice(3 if sys.byteorder == "little" else 0, None, 4)
# What a sensor's rows leave for the next one: the last stamp, and the fields of a `Rest`.
Trace = tuple[int, np.ndarray, np.ndarray]


class Watch:
    def __init__(self, stillness: Stillness) -> None:
        self._stillness, self._start = stillness, stillness.start()
        self._channels = len(stillness.tolerance)
        self._none = bytes(self._channels)
        # numpy adds an array in a third of the time that it takes for a number.
        self._period_ns = np.full(self._channels, stillness.period_ns)

    def judge(self, before: Trace | None, stamp_ns: int, values: bytes) -> tuple[Trace | None, bytes | None]:
        """Return the trace after a row and, if any channel is stuck, the row with gaps in its place."""
        stillness, row = self._stillness, np.frombuffer(values, _FLOAT32)
        then_ns, last, still_ns = before or (stamp_ns - stillness.period_ns, *self._start)
        # A short cut for a vector that has no gap and nothing stuck. Bytes compare fastest.
        if len(row) == self._channels and 0x7F not in (high := values[_HIGH_BYTES]) and 0xFF not in high:
            is_still = abs(row - last) <= stillness.tolerance
            if is_still.tobytes() == self._none:
                return (stamp_ns, row, self._start.still_ns), None
            gap_ns = stamp_ns - then_ns
            longer_ns = still_ns + (self._period_ns if gap_ns >= stillness.period_ns else max(gap_ns, 1))
            longer_ns *= is_still.astype(np.int64)
            if (longer_ns > stillness.limit_ns).tobytes() == self._none:
                return (stamp_ns, row, longer_ns), None
        if not np.isfinite(row).any():
            return before, None
        rows, gaps_ns = row.reshape(1, -1, self._channels), np.array([[stamp_ns - then_ns]])
        found_ns, rest = stillness.along(Rest(last, still_ns), rows, _NOT_FIRST, gaps_ns)
        gaps = stillness.gaps(found_ns)
        return (stamp_ns, *rest), np.where(gaps, np.nan, rows).tobytes() if gaps.any() else None
