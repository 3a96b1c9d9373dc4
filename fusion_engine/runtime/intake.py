"""Decides which pushed readings belong to the present, and counts the rest.

The stamps given to `estimate` say what time it is. So no reading, however wrong its stamp, moves the clock.
"""

from __future__ import annotations

import math
import threading
import warnings
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np

from ..basics.errors import DataError, FusionWarning
from ..basics.stamps import NS_PER_S, to_nanoseconds
from ..basics.windows import CLOCK_GAP_NS
from .clocks import AMENDED_NS, Doubted
from .sensors import Pushed, Sensor

# This many estimates must agree before a jump of the caller's clock is believed.
_WITNESSES = 3
_REFUSALS_BEFORE_WARNING = 10
_LEAD_NS = 5 * NS_PER_S
_NANOSECONDS = np.dtype("M8[ns]")


def stamp_in_ns(stamp: Any) -> int:
    """Return what `to_nanoseconds` does for one stamp, twenty times sooner for seconds or nanoseconds."""
    if (isinstance(stamp, float) or type(stamp) is int) and -9e9 < stamp < 9e9:
        whole = math.floor(stamp)
        return whole * NS_PER_S + round((stamp - whole) * NS_PER_S)
    if type(stamp) is np.datetime64 and stamp.dtype == _NANOSECONDS and (found := stamp.item()) is not None:
        return found
    stamps = to_nanoseconds(stamp)
    if stamps.ndim:
        raise DataError(f"A stamp has shape {stamps.shape}. Give one time, in seconds.")
    return int(stamps)


class Intake:
    """Moves readings from the sensors' inboxes into their queues, on the clock of the estimates.

    A reading that was pushed without its time of arrival came between the last estimate and this one.

    horizon_ns: readings before it are late. settled_ns: rows before it are final.
    fed_s: `time.monotonic()` when a reading or an estimate last told the time.
    doubting: some clock is in doubt. corrected: one was corrected in the last `admit`.
    """

    def __init__(self, sensors: list[Sensor], delay_ns: int, whole_rows: bool) -> None:
        self.sensors, self.delay_ns = sensors, delay_ns
        # A row holds the readings at its stamp, and a window only those before its end.
        self.edge_ns = int(whole_rows)
        self.lock = threading.Lock()
        slowest_ns = max(sensor.timeout_ns for sensor in sensors)
        self.lead_ns = max(_LEAD_NS, slowest_ns, delay_ns)
        self.gap_ns = max(CLOCK_GAP_NS, 100 * slowest_ns)
        self.warned: set[tuple[str, str]] = set()
        self.complaints: list[str] = []
        self.forget()

    def forget(self) -> None:
        self.horizon_ns: Any = -math.inf
        self.settled_ns: Any = -math.inf
        self.furthest_ns: Any = -math.inf
        self.changed_ns: Any = math.inf
        self._floor_ns: Any = -math.inf
        self.recent_ns: deque[int] = deque(maxlen=_WITNESSES)
        self.behind_ns: list[int] = []
        self.asked_ns: int | None = None
        self._forecasted = False
        self.doubting, self.corrected, self.fed_s = False, False, -math.inf
        for sensor in self.sensors:
            sensor.forget()

    def newest_ns(self, estimating: bool) -> int | None:
        """Return the latest stamp that most sensors bear out, or None before any."""
        with self.lock:
            stamps = sorted(
                sensor.inbox[-1][0] - sensor.clock.offset_ns
                for sensor in self.sensors
                if sensor.inbox and (estimating or not self._awaits_estimate(sensor))
            )
        known = list(self.recent_ns)[-1:]
        if not stamps:
            return known[0] if known else None
        if stamps[-1] < self.horizon_ns and not any(self._ticks_on(s, known[0]) for s in self.sensors):
            return stamps[-1]
        votes = sorted(stamps + known)
        middle = votes[len(votes) // 2]
        if known and any(abs(stamp - known[0]) <= self.lead_ns for stamp in stamps):
            middle = known[0]
        return max(stamp for stamp in votes if stamp <= middle + self.lead_ns)

    def went_back(self, now_ns: int) -> bool:
        """Return whether time goes on from before the horizon, as it doesn't for one look at the past."""
        behind = self.behind_ns
        if not behind or now_ns < behind[-1]:
            behind[:] = [now_ns]
        elif now_ns > behind[-1]:
            behind.append(now_ns)
        if len(behind) < _WITNESSES:
            return False
        back_s = (self.recent_ns[-1] - now_ns) / NS_PER_S
        self.complaints.append(f"The clock went back by {back_s:.3f} s, so the filter starts afresh.")
        return True

    def admit(self, now_ns: int, estimating: bool) -> Any:
        """Empty the inboxes, and return the earliest time at which the queues changed, or infinity."""
        self.changed_ns, self.corrected = math.inf, False
        asked_ns, self._floor_ns = self.asked_ns, max(self.horizon_ns, now_ns - self.gap_ns)
        absent_ns = now_ns if asked_ns is None or asked_ns >= now_ns else asked_ns + self.edge_ns
        taken = []
        with self.lock:
            for sensor in self.sensors:
                if (inbox := sensor.inbox) and (estimating or not self._awaits_estimate(sensor)):
                    taken.append((sensor, [*inbox]))
                    inbox.clear()
        if estimating and self._forecasted:
            self._observe_unjudged([sensor for sensor, _ in taken], absent_ns, now_ns)
        self._forecasted = not estimating
        for sensor, pushed in taken:
            if pushed[-1][2] is None:
                self._deliver(sensor, pushed, absent_ns, now_ns, now_ns, taken)
            else:
                for one in pushed:
                    arrived_ns = now_ns if one[2] is None else one[2]
                    self._deliver(sensor, [one], arrived_ns, arrived_ns, now_ns, taken)
            if len(sensor.stamps) > 2 * sensor.capacity:
                sensor.shed(now_ns)
        if estimating:
            self.asked_ns = now_ns
            if self.doubting:
                self._judge_clocks([sensor for sensor, _ in taken], now_ns)
        return self.changed_ns

    def complete_ns(self, now_ns: int) -> int:
        """Return the time up to which every sensor's readings are in, or are waited for no longer."""
        end_ns = first_ns = now_ns + self.edge_ns
        for sensor in self.sensors:
            if sensor.delay.lateness_ns:
                first_ns = min(first_ns, sensor.delay.awaited_from(sensor.stamps, end_ns))
        return first_ns - self.edge_ns

    def advance(self, now_ns: int) -> None:
        """Move the horizon up to the time that the last few estimates, and some reading, have reached."""
        recent = self.recent_ns
        if not recent or recent[-1] != now_ns:
            recent.append(now_ns)
            self.behind_ns.clear()
        if len(recent) == _WITNESSES:
            self.horizon_ns = max(self.horizon_ns, min(self.furthest_ns, *recent) - self.delay_ns)
            if not self.doubting:
                self.settled_ns = self.horizon_ns
            else:  # The rows stay open for the readings that a correction would bring.
                open_ns = now_ns - AMENDED_NS - self.delay_ns
                self.settled_ns = max(self.settled_ns, min(self.horizon_ns, open_ns))

    def complain(self) -> None:
        complaints, self.complaints = self.complaints, []
        for complaint in complaints:
            warnings.warn(complaint, FusionWarning, stacklevel=3)

    def _awaits_estimate(self, sensor: Sensor) -> bool:
        """Return whether a forecast leaves a sensor's readings to an estimate, which may correct them."""
        if not sensor.clock.in_doubt or self.asked_ns is None:
            return False
        # A program that only forecasts from here on must not lose the sensor.
        return self.recent_ns[-1] - self.asked_ns <= self.lead_ns

    def _observe_unjudged(self, with_newer: list[Sensor], absent_ns: int, now_ns: int) -> None:
        """Show each clock the readings that forecasts took, since a forecast doesn't know the time."""
        for sensor in self.sensors:
            stamps, sensor.unjudged = sensor.unjudged, None
            if stamps and sensor not in with_newer and sensor.clock.observe(*stamps, absent_ns, now_ns):
                self.doubting = True

    def _deliver(
        self,
        sensor: Sensor,
        pushed: list[Pushed],
        absent_ns: int,
        arrived_ns: int,
        now_ns: int,
        taken: Sequence[tuple[Sensor, list[Pushed]]],
    ) -> None:
        """Place readings that came between `absent_ns` and `arrived_ns`."""
        clock = sensor.clock
        offset_ns = clock.offset_ns
        oldest_ns = newest_ns = pushed[0][0] - offset_ns
        if len(pushed) > 1:
            stamps = [one[0] for one in pushed]
            oldest_ns, newest_ns = min(stamps) - offset_ns, max(stamps) - offset_ns
        if self._forecasted and pushed[-1][2] is None:
            first_ns, last_ns = sensor.unjudged or (oldest_ns, newest_ns)
            sensor.unjudged, doubted = (min(first_ns, oldest_ns), max(last_ns, newest_ns)), False
        else:
            doubted = clock.observe(oldest_ns, newest_ns, absent_ns, arrived_ns)
        floor_ns = self._floor_ns
        if doubted:
            self.doubting = True
            if clock.unsteady:
                floor_ns = max(floor_ns, absent_ns - self.delay_ns)
        for stamp_ns, values, witnessed_ns in pushed:
            stamp_ns -= offset_ns
            if stamp_ns < floor_ns:
                count = "late" if stamp_ns >= now_ns - self.gap_ns else "foreign_clock"
            elif stamp_ns > arrived_ns and self._is_stray(sensor, stamp_ns, witnessed_ns, now_ns, taken):
                count = "foreign_clock"
            elif self.asked_ns is None and witnessed_ns is None:
                # Before the first estimate, an old reading may just have waited in the inbox.
                count = self._place(sensor, stamp_ns, values, stamp_ns)
            else:
                count = self._place(sensor, stamp_ns, values, absent_ns)
            sensor.counts[count] += 1
            if count == "used":
                sensor.refused_in_a_row = 0
            elif count in ("late", "foreign_clock"):
                # A clock in doubt has its own warning, unless these came as one backlog.
                backlog = newest_ns - oldest_ns > arrived_ns - absent_ns + clock.limit_ns // 2
                self._refuse(sensor, stamp_ns - now_ns, count, quietly=doubted and not backlog)
            if doubted:
                clock.doubted.append(Doubted(stamp_ns, values, absent_ns, arrived_ns, count))

    def _place(self, sensor: Sensor, stamp_ns: int, values: bytes, absent_ns: int) -> str:
        count = sensor.insert(stamp_ns, values)
        if count == "used":
            if stamp_ns < self.changed_ns:
                self.changed_ns = stamp_ns
            if stamp_ns > self.furthest_ns:
                self.furthest_ns = stamp_ns
            if sensor.pushed_s > self.fed_s:
                self.fed_s = sensor.pushed_s
            if absent_ns > stamp_ns or sensor.delay.lateness_ns:
                sensor.delay.learn(absent_ns - stamp_ns, stamp_ns < sensor.stamps[-1], absent_ns)
        return count

    def _judge_clocks(self, sensors: list[Sensor], now_ns: int) -> None:
        lags = [(lag_ns, s) for s in sensors if s.clock.in_doubt and (lag_ns := s.clock.steady_lag_ns())]
        for lag_ns, sensor in sorted(lags, key=lambda pair: pair[0]):
            self._correct(sensor, sensor.clock.offset_ns - lag_ns, now_ns)
        for sensor in sensors:
            if sensor.clock.unsteady and sensor.refused_in_a_row:
                self._warn(sensor, "unsteady", sensor.warning())
            elif sensor.clock.wavering and sensor.refused_in_a_row and not sensor.clock.offset_ns:
                self._warn(sensor, "wavering", sensor.warning())
        self.doubting = any(sensor.clock.in_doubt for sensor in self.sensors)

    def _correct(self, sensor: Sensor, offset_ns: int, now_ns: int) -> None:
        """Go by a new offset, and place the doubted readings again."""
        clock = sensor.clock
        doubted, latest_ns = list(clock.doubted), clock.offset_ns - (clock.lag_ns or 0)
        # Sensors on one clock keep their alignment if they share its offset, and the rest is latency.
        for known_ns in (0, *(other.clock.offset_ns for other in self.sensors if other is not sensor)):
            if offset_ns - known_ns <= clock.limit_ns // 10 and known_ns - latest_ns <= clock.limit_ns:
                offset_ns = known_ns
                break
        shift_ns = clock.offset_ns - offset_ns
        misplaced = [one.stamp_ns for one in doubted if one.count_name == "used"]
        first_ns = min(*misplaced, *(one.stamp_ns + shift_ns for one in doubted), now_ns)
        sensor.withdraw(first_ns)
        clock.correct(offset_ns)
        self.changed_ns, self.corrected = min(self.changed_ns, first_ns), True
        for stamp_ns, values, absent_ns, _, count in doubted:
            if stamp_ns + shift_ns >= self.settled_ns:
                sensor.counts[count] -= 1
                sensor.counts[self._place(sensor, stamp_ns + shift_ns, values, absent_ns)] += 1
        if offset_ns:
            self.complaints.append(sensor.warning())

    def _is_stray(
        self,
        sensor: Sensor,
        stamp_ns: int,
        witnessed_ns: int | None,
        now_ns: int,
        taken: Sequence[tuple[Sensor, list[Pushed]]],
    ) -> bool:
        """Return whether a stamp in the future is wrong, and no part of a recording that was pushed ahead."""
        if witnessed_ns is not None:
            # With jitter, a lead near the limit is never level beyond it, and so never corrected.
            return stamp_ns > witnessed_ns + 2 * sensor.clock.limit_ns
        if stamp_ns <= max([now_ns, *sensor.stamps[-1:]]) + self.lead_ns:
            return False
        newest = {other: other.stamps[-1] for other in self.sensors if other.stamps}
        newest.update({other: pushed[-1][0] - other.clock.offset_ns for other, pushed in taken})
        keeps_pace = any(abs(newest_ns - now_ns) <= self.lead_ns for newest_ns in newest.values())
        return keeps_pace or stamp_ns > now_ns + self.gap_ns

    def _ticks_on(self, sensor: Sensor, now_ns: int) -> bool:
        """Return whether a sensor's last push was at the present, and not long ago."""
        if sensor.pushed_ns is None or monotonic() - sensor.pushed_s > sensor.timeout_ns / NS_PER_S:
            return False
        return sensor.pushed_ns - sensor.clock.offset_ns >= min(self.horizon_ns, now_ns - sensor.timeout_ns)

    def _refuse(self, sensor: Sensor, offset_ns: int, count: str, quietly: bool) -> None:
        sensor.heard = True
        sensor.refused_in_a_row += 1
        if not quietly and (count != "late" or sensor.refused_in_a_row >= _REFUSALS_BEFORE_WARNING):
            self._warn(
                sensor,
                "discarded",
                f'Readings of "{sensor.name}" are discarded: their offset from the time of the estimate is '
                f"{offset_ns / NS_PER_S:+.3f} s. Stamp all sensors and estimates by one clock"
                + (", or raise max_delay_s." if count == "late" else "."),
            )

    def _warn(self, sensor: Sensor, kind: str, text: str) -> None:
        if text and (sensor.name, kind) not in self.warned:
            self.warned.add((sensor.name, kind))
            self.complaints.append(text)
