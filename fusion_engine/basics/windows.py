"""Cuts timed readings into rows. The importer and the live runtime both use it, so they agree row for row.

Stamps are int64 nanoseconds. A row uses only readings from its own window, which holds its start but
not its end. A window in which every sensor is missing is no row.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .stamps import NS_PER_S

# Stamps that lie further than this from all the others may come from another clock.
CLOCK_GAP_NS = 3600 * NS_PER_S
# A hole is a silence once it is longer than both this share of the window and this many steps.
_SILENT_SHARE, _SILENT_STEPS = 0.25, 2.5
# Up to this many readings, far in time from a hundred times as many, are stray stamps and no session.
_STRAY_READINGS = 10


@dataclass(frozen=True)
class Grid:
    """The windows of one sequence: window k starts `k * hop_ns` after the sequence's first stamp."""

    origin_ns: int
    length_ns: int
    hop_ns: int

    @classmethod
    def starting(cls, origin_ns: int, length_s: float, hop_s: float | None = None) -> Grid:
        return cls(int(origin_ns), round(length_s * NS_PER_S), round((hop_s or length_s) * NS_PER_S))

    def start(self, row: Any) -> Any:
        return self.origin_ns + row * self.hop_ns

    def end(self, row: Any) -> Any:
        """Return the stamp of a row: the first instant that is no longer in its window."""
        return self.start(row) + self.length_ns

    def closed(self, stamp_ns: Any) -> Any:
        """Return how many windows have ended by this stamp, which is the number of the first open one."""
        return np.maximum((stamp_ns - self.origin_ns - self.length_ns) // self.hop_ns + 1, 0)

    def touched(self, stamps_ns: np.ndarray) -> np.ndarray:
        """Return the numbers of the windows that hold any of these sorted stamps, in order."""
        past = (stamps_ns - self.origin_ns) // self.hop_ns + 1
        first = np.maximum(self.closed(stamps_ns), np.concatenate([[0], past[:-1]]))
        counts = np.maximum(past - first, 0)
        return np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def steps_in(length_s: float, rate_hz: float) -> int:
    """Return T, the number of steps in a series' row."""
    return max(1, round(length_s * rate_hz))


def lasting_ns(rates_hz: Mapping[str, float], length_s: float) -> dict[str, int]:
    """Return for how long each sensor's last reading stands, when a recording's last window is closed.

    That is one more period, or 100 readings at 100 Hz would fill no second. But a sensor that ticks once a
    window closes none that faster ones have left unfinished.
    """
    periods_s = {name: min(1 / rate_hz, length_s) for name, rate_hz in rates_hz.items()}
    is_outpaced = min(periods_s.values(), default=length_s) < length_s / 2
    return {
        name: 1 if is_outpaced and period_s > 0.95 * length_s else math.ceil(round(period_s * NS_PER_S, 3))
        for name, period_s in periods_s.items()
    }


def latest(stamps_ns: np.ndarray, start_ns: int, end_ns: int) -> int | None:
    """Return the index of the window's last reading among sorted stamps, or None if it has none."""
    index = int(np.searchsorted(stamps_ns, end_ns)) - 1
    return index if index >= 0 and stamps_ns[index] >= start_ns else None


def series_row(
    stamps_ns: np.ndarray, values: np.ndarray, start_ns: int, end_ns: int, steps: int
) -> np.ndarray | None:
    """Return a window as (T, C) evenly spaced readings, or None if the sensor was silent in it.

    stamps_ns: (N,) sorted, equal ones in their order of arrival. values: (N, C).
    Each step takes the nearest reading. Interpolating would damp vibration by an amount that depends
    on the sensor's rate and phase, which a model could learn. A channel skips its own NaN or infinite
    values, and is all NaN if it alone was silent.
    """
    first, past = np.searchsorted(stamps_ns, (start_ns, end_ns))
    offsets, readings, length = stamps_ns[first:past] - start_ns, values[first:past], end_ns - start_ns
    finite = np.isfinite(readings)
    if finite.all():
        return _evenly(offsets, readings, length, steps)
    row = np.full((steps, readings.shape[1]), np.nan, readings.dtype)
    for channel, kept in enumerate(finite.T):
        if (found := _evenly(offsets[kept], readings[kept, channel, None], length, steps)) is not None:
            row[:, channel] = found[:, 0]
    return None if np.isnan(row).all() else row


def _evenly(offsets: np.ndarray, readings: np.ndarray, length: int, steps: int) -> np.ndarray | None:
    if not len(offsets):
        return None
    times = _spread(offsets, length)
    longest_hole = max(times[0], length - times[-1], np.diff(times).max(initial=0))
    if longest_hole > length * max(_SILENT_SHARE, _SILENT_STEPS / steps):
        return None
    fresh = ~repeats(offsets, readings)
    if not fresh.all():
        times, readings = _spread(offsets[fresh], length), readings[fresh]
    return readings[np.searchsorted((times[1:] + times[:-1]) / 2, np.arange(steps) * (length / steps))]


def repeats(stamps_ns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return (N,) true for a reading with the stamp and values of the one before: it was sent twice."""
    again = np.concatenate([[False], stamps_ns[1:] == stamps_ns[:-1]])[: len(stamps_ns)]
    suspects = np.flatnonzero(again)
    again[suspects] = (values[suspects] == values[suspects - 1]).all(axis=1)
    return again


def _spread(offsets: np.ndarray, length: int) -> np.ndarray:
    """Space readings that share a stamp, as in a burst or under a coarse clock, up to the next stamp."""
    firsts = np.flatnonzero(np.concatenate([[True], offsets[1:] != offsets[:-1]]))
    if len(firsts) == len(offsets):
        return offsets.astype(np.float64)
    count = len(offsets)
    return np.interp(np.arange(count), np.append(firsts, count), np.append(offsets[firsts], length))


def on_main_clock(stamps_ns: Mapping[str, np.ndarray], gap_ns: int = CLOCK_GAP_NS) -> dict[str, np.ndarray]:
    """Return for each sensor's stamps a mask that is false for those on a foreign clock.

    The stamps fall into sessions, parted by over `gap_ns`. The main one has the most sensors; of equals,
    one on calendar time, then the fullest. Another is kept if it has a sensor of the main one, and more
    than a few stray readings.
    """
    # Pooling the stamps takes much memory, and is needless where one sensor ran from first to last.
    fullest = max(stamps_ns.values(), key=len)
    ends = [int(end(own)) for own in stamps_ns.values() if len(own) for end in (np.min, np.max)]
    is_unbroken = (fullest[:-1] <= fullest[1:]).all() and (fullest[1:] - gap_ns <= fullest[:-1]).all()
    if is_unbroken and max(ends) - min(ends) - (int(fullest[-1]) - int(fullest[0])) <= gap_ns:
        return {name: np.ones(len(own), bool) for name, own in stamps_ns.items()}
    pooled = np.sort(np.concatenate(list(stamps_ns.values())))
    starts = pooled[1:][pooled[1:] - gap_ns > pooled[:-1]]
    sessions = {name: np.searchsorted(starts, stamps, "right") for name, stamps in stamps_ns.items()}
    counts = np.stack([np.bincount(session, minlength=len(starts) + 1) for session in sessions.values()])
    readings = counts.sum(axis=0)
    stray = (counts <= _STRAY_READINGS) & (counts * 100 <= counts.max(axis=1, keepdims=True))
    on_calendar = np.concatenate([pooled[:1], starts]) > 10**8 * NS_PER_S
    main = np.lexsort((readings, on_calendar, (~stray).sum(axis=0)))[-1]
    kept = (~stray[~stray[:, main]]).any(axis=0)
    return {name: kept[session] for name, session in sessions.items()}
