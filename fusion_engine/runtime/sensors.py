"""One sensor's readings, from their arrival until no row can need them."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import deque
from typing import Any

from ..basics.stamps import NS_PER_S
from ..basics.stillness import Stillness
from .clocks import Clock
from .delays import Delay
from .manifest import SensorEntry
from .microphones import Microphone
from .parsing import Parser
from .stuck import Trace, Watch

COUNTS = ("used", "late", "repeated", "foreign_clock", "invalid", "overflow")
_QUEUED_FRAMES, _QUEUED_ROWS, _QUEUED_RAW = 64, 4096, 16384

# A reading's stamp, its bytes, and when it arrived, if the caller said so.
Pushed = tuple[int, bytes, int | None]


class Reading:
    """A reading's `Sound` or bytes, which are empty where the sensor said that it has nothing.

    since_ns: when the sensor began to give this very value. usable: neither empty nor frozen.
    features: what each costly encoder made of it.
    trace: of the watch for stuck channels. gapped: the values less those channels, if it found any.
    """

    __slots__ = ("features", "gapped", "since_ns", "trace", "usable", "values")

    def __init__(self, values: Any, since_ns: int = 0, usable: bool = True) -> None:
        self.values, self.since_ns, self.usable = values, since_ns, usable
        self.features: dict[str, bytes] | None = None
        self.trace: Trace | None = None
        self.gapped: bytes | None = None


class Sensor:
    """Pushing threads append to `inbox`. The estimating thread sorts that into `stamps` and `readings`.

    pushed_ns, pushed_s: the last stamp pushed, and `time.monotonic()` when it was first pushed.
    in_blocks: sound that follows on from the last is joined to it, even without windows.
    unjudged: the oldest and newest stamps that forecasts took, for the next estimate to judge the clock by.
    """

    def __init__(
        self,
        entry: SensorEntry,
        windowed: bool,
        timeout_s: float,
        delay_ns: int,
        queue_size: int | None,
        in_blocks: bool = False,
    ) -> None:
        self.entry, self.name, self.windowed = entry, entry.name, windowed
        self.parser = parser = Parser(entry, windowed)
        self.timeout_ns = round(timeout_s * NS_PER_S)
        self.frozen_ns = math.inf if entry.frozen_after_s is None else entry.frozen_after_s * NS_PER_S
        stillness = Stillness.of(entry.origin)
        self.watch = Watch(stillness) if stillness else None
        usual = _QUEUED_FRAMES if parser.is_image else _QUEUED_RAW if parser.is_raw else _QUEUED_ROWS
        # A window's own readings come on top, so that no choice of queue can starve it.
        self.capacity = (queue_size or usual) + (2 * entry.shape[0] if parser.is_raw else 0)
        self.microphone = None
        if entry.kind == "audio" and (windowed or in_blocks):
            self.microphone = Microphone(entry.shape[0] / entry.origin["sample_rate_hz"], windowed)
            self.capacity += 2 * entry.shape[0] * windowed
        self.inbox: deque[Pushed] = deque(maxlen=self.capacity)
        self.clock = Clock(delay_ns, self.capacity)
        self.delay = Delay(entry.origin.get("rate_hz"), self.timeout_ns, delay_ns, not windowed)
        self.reset()

    def reset(self) -> None:
        self.inbox.clear()
        if self.microphone:
            self.microphone.reset()
        self.counts = dict.fromkeys(COUNTS, 0)
        self.pushed_ns: int | None = None
        self.pushed_s = 0.0
        self.clock.correct(0)
        self.forget()

    def forget(self) -> None:
        """Drop the readings. The clock's offset stands, since a bag that loops keeps it."""
        self.stamps: list[int] = []
        self.readings: list[Reading] = []
        self.heard = False
        self.unjudged: tuple[int, int] | None = None
        self.refused_in_a_row = 0
        self.clock.correct(self.clock.offset_ns)
        self.delay.forget()

    def insert(self, stamp_ns: int, values: bytes) -> str:
        """Put a reading in order of time, and return the count that it belongs in."""
        if self.windowed and not values:
            return "invalid"
        stamps, readings, since_ns, trace = self.stamps, self.readings, stamp_ns, None
        count = len(stamps)
        index = count if count and stamps[-1] < stamp_ns else bisect_right(stamps, stamp_ns)
        if index:
            before = readings[index - 1]
            same, trace = before.values == values, before.trace
            # Raw readings under a coarse clock do share stamps; rows don't.
            if stamps[index - 1] == stamp_ns and (same or not self.windowed):
                return "repeated"
            if same:
                since_ns = before.since_ns
        stamps.insert(index, stamp_ns)
        readings.insert(
            index, Reading(values, since_ns, stamp_ns - since_ns <= self.frozen_ns if values else False)
        )
        if self.watch and not self.windowed:
            while index <= count:  # The new row is judged, and again any that overtook it.
                reading = readings[index]
                if reading.values:
                    trace, reading.gapped = self.watch.judge(trace, stamps[index], reading.values)
                reading.trace, reading.features, index = trace, None, index + 1
        return "used"

    def held(self, at_ns: int, later_ns: int) -> tuple[Reading | None, bool]:
        """Return the reading from up to `at_ns` that stands so much later, if any, and if it is stale."""
        stamps = self.stamps
        if stamps and stamps[-1] <= at_ns:
            index = -1
        elif (index := bisect_right(stamps, at_ns) - 1) < 0:
            return None, self.heard and not stamps
        reading = self.readings[index]
        if at_ns + later_ns - stamps[index] > self.timeout_ns:
            return None, True
        return (reading, False) if reading.usable else (None, bool(reading.values))

    def warning(self) -> str:
        """Return what is wrong with the sensor's timing, or nothing."""
        clock, delay = self.clock, self.delay
        if clock.unsteady and self.refused_in_a_row:
            offset_s = (clock.offset_ns - (clock.lag_ns or 0)) / NS_PER_S
            return (
                f'The stamps of "{self.name}" are {offset_s:+.3f} s '
                "from their arrival, and that is not steady, so its readings are discarded. Look for a "
                "queue that is filling up, or a recording that plays at another speed."
            )
        if clock.offset_ns:
            advice = ", or raise max_delay_s if they are that late: answers are then older than they say"
            return (
                f'The stamps of "{self.name}" are {clock.offset_ns / NS_PER_S:+.3f} s from their arrival, so '
                f"that offset is taken off. Synchronise the clocks{advice if clock.offset_ns < 0 else ''}."
            )
        if delay.lateness_ns > delay.limit_ns + 1 and (clock.wavering or not clock.in_doubt):
            return (
                f'Readings of "{self.name}" come up to {delay.lateness_ns / NS_PER_S:.3f} s late, which is '
                "longer than they are waited for. Raise max_delay_s."
            )
        return ""

    def withdraw(self, from_ns: int) -> None:
        """Take back the readings from this time on, and what they taught of the delay."""
        index = bisect_left(self.stamps, from_ns)
        del self.stamps[index:], self.readings[index:]
        self.refused_in_a_row = 0
        self.delay.forget()

    def shed(self, now_ns: int) -> None:
        """Drop the oldest readings that the queue has no room for."""
        excess = len(self.stamps) - self.capacity
        self.counts["overflow"] += sum(stamp > now_ns for stamp in self.stamps[:excess])
        self._drop(excess)

    def trim(self, before_ns: int) -> None:
        """Drop the readings before this time, but for the last, which may still stand."""
        self._drop(bisect_right(self.stamps, before_ns) - 1)

    def _drop(self, count: int) -> None:
        if count > 0:
            del self.stamps[:count], self.readings[:count]
