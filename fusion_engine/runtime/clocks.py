"""Tells a sensor's clock offset from its latency, from a backlog, and from readings pushed in bulk.

A lag is a reading's arrival less its stamp. Lags beyond the limit put the clock in doubt. If they then stay
level they are an offset, and are corrected. Lags that grow never are: those readings really are old.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from ..basics.stamps import NS_PER_S

# How long a lag must stay level: one that came at once, and one that crept past the limit.
_SUDDEN_NS, _CREPT_NS = 2 * NS_PER_S, 20 * NS_PER_S
# A correction also puts right the readings that arrived this long before it.
AMENDED_NS = 3 * NS_PER_S
_LEAST_LAGS, _LAGS_APART_NS = 3, NS_PER_S // 50
_LEVEL_S, _STANDARD_ERRORS = 0.03, 2.5
_LEAST_LIMIT_NS = NS_PER_S // 10


class Doubted(NamedTuple):
    """A reading whose stamp may yet be corrected, and the count that it went into meanwhile."""

    stamp_ns: int
    values: bytes
    absent_ns: int
    arrived_ns: int
    count_name: str


class Clock:
    """How one sensor's stamps stand to the time of the estimates.

    offset_ns: by how much they lead it. It is taken off every stamp.
    lead_ns: by how much they still lie in the future on arrival, which makes readings older than they look.
    lag_ns: the latest lag, after the offset. doubted: the last readings, while that is beyond the limit.
    unsteady: the lag has been in doubt for a while, and is not known to be level.
    wavering: the lag keeps crossing the limit, as a jittery one near it does.
    """

    def __init__(self, delay_ns: int, capacity: int) -> None:
        self.limit_ns = max(delay_ns, _LEAST_LIMIT_NS)
        self.doubted: deque[Doubted] = deque(maxlen=capacity)
        self._lags: deque[tuple[int, int, int]] = deque()
        self.in_doubt = False
        self.correct(0)

    def correct(self, offset_ns: int) -> None:
        self.offset_ns, self.lead_ns = offset_ns, 0
        self.lag_ns: int | None = None
        self._led, self.wavering = False, False
        self._doubted_ns: int | None = None
        self._trust()

    def observe(self, oldest_ns: int, newest_ns: int, absent_ns: int, arrived_ns: int) -> bool:
        """Note readings that came between `absent_ns` and `arrived_ns`. Return whether they are in doubt."""
        lag_ns = arrived_ns - newest_ns
        if 0 <= lag_ns <= self.limit_ns and not (self.in_doubt or self._led):
            self.lag_ns = lag_ns
            return False
        # A recording pushed in bulk reaches the present at one of its ends, and an offset at neither.
        oldest_lag_ns = absent_ns - oldest_ns
        low_ns, high_ns = sorted((oldest_lag_ns, lag_ns))
        leads = oldest_ns > arrived_ns
        self.lead_ns, self._led = max(-high_ns, 0) if leads and self._led else 0, leads
        if low_ns <= self.limit_ns and high_ns >= -self.limit_ns:
            self.lag_ns = min(low_ns, high_ns, key=abs)
            self._trust()
            return False
        before_ns, self.lag_ns = self.lag_ns, lag_ns
        again = self._doubted_ns is not None and abs(arrived_ns - self._doubted_ns) < _CREPT_NS
        if before_ns is None:
            sudden = True
        elif self.in_doubt:
            sudden = abs(lag_ns - before_ns) > self.limit_ns
        elif again:  # Jitter is no jump.
            sudden = abs(lag_ns - before_ns) > max(self.limit_ns // 2, abs(before_ns))
        else:
            sudden = abs(min(low_ns, high_ns, key=abs) - before_ns) > self.limit_ns // 3
        if not self.in_doubt:
            self.wavering = again
        self._doubted_ns = arrived_ns
        if sudden or not self.in_doubt:
            self._trust()
            self.in_doubt, self._needed_ns = True, _SUDDEN_NS if sudden else _CREPT_NS
        self._remember(arrived_ns, lag_ns, max(lag_ns - oldest_lag_ns, 0))
        return True

    def steady_lag_ns(self) -> int | None:
        """Return the least of the recent lags, once they have stayed level for long enough."""
        lags = self._lags
        if len(lags) < _LEAST_LAGS or (span_ns := lags[-1][0] - lags[0][0]) < _SUDDEN_NS:
            return None
        if span_ns >= self._needed_ns:
            times, values, unknown = np.array(lags, np.float64).T / NS_PER_S
            times, values = times - times.mean(), values - values.mean()
            slope = times @ values / (times @ times)
            error = np.sqrt(np.square(values - slope * times).sum() / (len(lags) - 2) / (times @ times))
            # An arrival that is known only to the nearest estimate can drift that far without any trend.
            room_s = _LEVEL_S + np.median(unknown)
            if (abs(slope) - _STANDARD_ERRORS * error) * span_ns / NS_PER_S <= room_s:
                return min(lag_ns for at_ns, lag_ns, _ in lags if lags[-1][0] - at_ns <= AMENDED_NS)
        self.unsteady = True
        return None

    def _remember(self, arrived_ns: int, lag_ns: int, unknown_ns: int) -> None:
        lags = self._lags
        if lags and arrived_ns < lags[-1][0] - self.limit_ns:
            lags.clear()
        if not lags or arrived_ns - lags[-1][0] >= _LAGS_APART_NS:
            lags.append((arrived_ns, lag_ns, unknown_ns))
        while len(lags) > _LEAST_LAGS and arrived_ns - lags[1][0] >= _CREPT_NS:
            lags.popleft()
        while self.doubted and arrived_ns - self.doubted[0].arrived_ns > AMENDED_NS:
            self.doubted.popleft()

    def _trust(self) -> None:
        self.in_doubt, self.unsteady, self._needed_ns = False, False, _SUDDEN_NS
        self._lags.clear()
        self.doubted.clear()
