"""Watches one sensor's rows, as they come, for channels that are stuck."""

from __future__ import annotations

import numpy as np

from ..basics.stillness import Rest, Stillness

_NOT_FIRST = np.zeros((1, 1), bool)
# What a sensor's rows leave for the next one: the last stamp, and the fields of a `Rest`.
Trace = tuple[int, np.ndarray, np.ndarray]


class Watch:
    def __init__(self, stillness: Stillness) -> None:
        self._stillness, self._start = stillness, stillness.start()
        self._channels = len(stillness.tolerance)
        self._none = bytes(self._channels)

    def __call__(
        self, before: Trace | None, stamp_ns: int, values: bytes
    ) -> tuple[Trace | None, bytes | None]:
        """Return the trace after a row and, if any channel is stuck, the row with gaps in its place."""
        stillness, row = self._stillness, np.frombuffer(values, np.float32)
        then_ns, last, still_ns = before or (stamp_ns - stillness.period_ns, *self._start)
        # A short cut for a vector that has no gap and nothing stuck. Bytes compare fastest.
        if len(row) == self._channels and (steps := abs(row - last))[steps.argmax()] < np.inf:
            is_still = steps <= stillness.tolerance
            if is_still.tobytes() == self._none:
                return (stamp_ns, row, self._start.still_ns), None
            longer_ns = (still_ns + min(max(stamp_ns - then_ns, 1), stillness.period_ns)) * is_still
            if (longer_ns > stillness.limit_ns).tobytes() == self._none:
                return (stamp_ns, row, longer_ns), None
        if not np.isfinite(row).any():
            return before, None
        rows, gaps_ns = row.reshape(1, -1, self._channels), np.array([[stamp_ns - then_ns]])
        found_ns, rest = stillness.along(Rest(last, still_ns), rows, _NOT_FIRST, gaps_ns)
        gaps = stillness.gaps(found_ns)
        return (stamp_ns, *rest), np.where(gaps, np.nan, rows).tobytes() if gaps.any() else None
