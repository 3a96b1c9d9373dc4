"""Watches one sensor's rows, as they come, for channels that are stuck."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..basics.stillness import Rest, Stillness

_NOT_FIRST = np.zeros((1, 1), bool)


class Trace(NamedTuple):
    """What a sensor's rows up to this stamp leave for the next one."""

    stamp_ns: int
    rest: Rest


class Watch:
    def __init__(self, stillness: Stillness) -> None:
        self._stillness, self._start = stillness, stillness.start()
        self._channels = len(stillness.tolerance)

    def __call__(
        self, before: Trace | None, stamp_ns: int, values: bytes
    ) -> tuple[Trace | None, bytes | None]:
        """Return the trace after a row and, if any channel is stuck, the row with gaps in its place."""
        stillness, row = self._stillness, np.frombuffer(values, np.float32)
        rest, gap_ns = self._start, stillness.period_ns
        if before is not None:
            rest, gap_ns = before.rest, stamp_ns - before.stamp_ns
        # Most vectors have moved in every channel, which leaves nothing to count.
        if len(row) == self._channels:
            steps = np.abs(row - rest.last)
            if np.count_nonzero(steps > stillness.tolerance) == len(row) and steps[steps.argmax()] < np.inf:
                return Trace(stamp_ns, Rest(row, self._start.still_ns)), None
        if not np.isfinite(row).any():
            return before, None
        rows = row.reshape(1, -1, self._channels)
        still_ns, rest = stillness.along(rest, rows, _NOT_FIRST, np.array([[gap_ns]]))
        gaps = stillness.gaps(still_ns)
        return Trace(stamp_ns, rest), np.where(gaps, np.nan, rows).tobytes() if gaps.any() else None
