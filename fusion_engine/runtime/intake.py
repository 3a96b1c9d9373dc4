"""Decides which pushed readings belong to the present, and counts the rest.

The stamps given to `estimate` say what time it is. So no reading, however wrong its stamp, moves the clock.
"""

from __future__ import annotations

import math
import threading
import warnings
from collections import deque
from typing import Any

from ..basics.errors import DataError, FusionWarning
from ..basics.stamps import NS_PER_S, to_nanoseconds
from ..basics.windows import CLOCK_GAP_NS
from .sensors import Sensor

# This many estimates must agree before a jump of the caller's clock is believed.
_WITNESSES = 3
_REFUSALS_BEFORE_WARNING = 10
_LEAD_NS = 5 * NS_PER_S


def stamp_in_ns(stamp: Any) -> int:
    """Return what `to_nanoseconds` does for one stamp, twenty times sooner where it is plain seconds."""
    if (isinstance(stamp, float) or type(stamp) is int) and -9e9 < stamp < 9e9:
        whole = math.floor(stamp)
        return whole * NS_PER_S + round((stamp - whole) * NS_PER_S)
    stamps = to_nanoseconds(stamp)
    if stamps.ndim:
        raise DataError(f"A stamp has shape {stamps.shape}. Give one time, in seconds.")
    return int(stamps)


class Intake:
    """Moves readings from the sensors' inboxes into their queues.

    horizon_ns: readings before it are late, and rows before it are final.
    """

    def __init__(self, sensors: list[Sensor], delay_ns: int) -> None:
        self.sensors, self.delay_ns = sensors, delay_ns
        self.lock = threading.Lock()
        slowest_ns = max(sensor.timeout_ns for sensor in sensors)
        self.lead_ns = max(_LEAD_NS, slowest_ns, delay_ns)
        self.gap_ns = max(CLOCK_GAP_NS, 100 * slowest_ns)
        self.warned: set[str] = set()
        self.complaints: list[str] = []
        self.forget()

    def forget(self) -> None:
        self.horizon_ns: Any = -math.inf
        self.furthest_ns: Any = -math.inf
        self.recent_ns: deque[int] = deque(maxlen=_WITNESSES)
        self.times_behind = 0
        for sensor in self.sensors:
            sensor.forget()

    def newest_ns(self) -> int | None:
        """Return the latest stamp that most sensors bear out, or None before any."""
        with self.lock:
            stamps = sorted(sensor.inbox[-1][0] for sensor in self.sensors if sensor.inbox)
        known = list(self.recent_ns)[-1:]
        if not stamps:
            return known[0] if known else None
        votes = sorted(stamps + known)
        middle = votes[len(votes) // 2]
        if known and any(abs(stamp - known[0]) <= self.lead_ns for stamp in stamps):
            middle = known[0]
        return max(stamp for stamp in votes if stamp <= middle + self.lead_ns)

    def went_back(self, now_ns: int) -> bool:
        """Return whether both readings and estimates keep coming from before the horizon."""
        with self.lock:
            stamps = [sensor.inbox[-1][0] for sensor in self.sensors if sensor.inbox]
        if stamps:
            self.times_behind = self.times_behind + 1 if max(stamps) < self.horizon_ns else 0
        if self.times_behind < _WITNESSES:
            return False
        back_s = (self.recent_ns[-1] - now_ns) / NS_PER_S
        self.complaints.append(f"The clock went back by {back_s:.3f} s, so the filter starts afresh.")
        return True

    def admit(self, now_ns: int) -> Any:
        """Empty the inboxes, and return the earliest stamp that was accepted, or infinity."""
        earliest_ns = math.inf
        floor_ns, ceiling_ns = max(self.horizon_ns, now_ns - self.gap_ns), now_ns + self.lead_ns
        with self.lock:
            far_ns = None
            for sensor in self.sensors:
                inbox = sensor.inbox
                while inbox:
                    stamp_ns, values = inbox[0]
                    if stamp_ns > ceiling_ns and far_ns is None:
                        far_ns = ceiling_ns if self._keeps_pace(now_ns) else now_ns + self.gap_ns
                    inbox.popleft()
                    if stamp_ns < floor_ns or (far_ns is not None and stamp_ns > far_ns):
                        self._refuse(sensor, stamp_ns - now_ns)
                    elif sensor.insert(stamp_ns, values):
                        if stamp_ns < earliest_ns:
                            earliest_ns = stamp_ns
                        if stamp_ns > self.furthest_ns:
                            self.furthest_ns = stamp_ns
                if len(sensor.stamps) > 2 * sensor.capacity:
                    excess = len(sensor.stamps) - sensor.capacity
                    sensor.counts["overflow"] += sum(stamp > now_ns for stamp in sensor.stamps[:excess])
                    sensor.drop(excess)
        return earliest_ns

    def advance(self, now_ns: int) -> None:
        """Move the horizon up to the time that the last few estimates, and some reading, have reached."""
        recent = self.recent_ns
        if not recent or recent[-1] != now_ns:
            recent.append(now_ns)
            self.times_behind = 0
        if len(recent) == _WITNESSES:
            self.horizon_ns = max(self.horizon_ns, min(self.furthest_ns, *recent) - self.delay_ns)

    def complain(self) -> None:
        complaints, self.complaints = self.complaints, []
        for complaint in complaints:
            warnings.warn(complaint, FusionWarning, stacklevel=3)

    def _keeps_pace(self, now_ns: int) -> bool:
        """Return whether some sensor is at the present, as none is when a recording was pushed ahead."""
        newest = [s.inbox[-1][0] if s.inbox else s.stamps[-1] for s in self.sensors if s.inbox or s.stamps]
        return any(abs(stamp_ns - now_ns) <= self.lead_ns for stamp_ns in newest)

    def _refuse(self, sensor: Sensor, offset_ns: int) -> None:
        foreign = offset_ns > 0 or offset_ns < -self.gap_ns
        sensor.counts["foreign_clock" if foreign else "late"] += 1
        sensor.heard = True
        sensor.refused_in_a_row += 1
        if (
            foreign or sensor.refused_in_a_row >= _REFUSALS_BEFORE_WARNING
        ) and sensor.name not in self.warned:
            self.warned.add(sensor.name)
            self.complaints.append(
                f'Readings of "{sensor.name}" are discarded: their offset from the time of the estimate is '
                f"{offset_ns / NS_PER_S:+.3f} s. Stamp all sensors and estimates by one clock"
                + ("." if foreign else ", or raise max_delay_s.")
            )
