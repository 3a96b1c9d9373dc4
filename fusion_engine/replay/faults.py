"""What a replay can do to the sensors: silence them, stick them, delay them, and put their clocks off."""

import heapq
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fusion_engine.basics.errors import SettingsError, unknown
from fusion_engine.basics.sound import Sound
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.replay.recordings import Event

_SECONDS = r"\s*(\d+\.?\d*|\.\d+)?\s*"
# Some 60 years, which is how far a clock that starts at zero is from the calendar.
_MOST_SECONDS = 2e9


@dataclass(frozen=True)
class Outage:
    """A sensor is at fault from `start_s` until `end_s`, counted from the start of each recording."""

    sensor: str
    start_s: float
    end_s: float

    @classmethod
    def parse(cls, option: str, text: str, sensors: Sequence[str]) -> "Outage":
        """Read SENSOR@START:END. Without START it is from the beginning, and without END, to the end."""
        found = re.fullmatch(f"(.+)@{_SECONDS}:{_SECONDS}", text)
        if not found:
            raise SettingsError(
                f'{option} is "{text}". Write SENSOR@START:END in seconds, as in {sensors[0]}@5:10.'
            )
        outage = cls(found[1].strip(), float(found[2] or 0), float(found[3] or "inf"))
        if outage.sensor not in sensors:
            raise SettingsError(f"{option}: {unknown('sensor', outage.sensor, sensors)}")
        if outage.end_s <= outage.start_s:
            raise SettingsError(f'{option} is "{text}". Its end must come after its start.')
        return outage

    def covers(self, sensor: str | None, elapsed_s: float) -> bool:
        return sensor == self.sensor and self.start_s <= elapsed_s < self.end_s


def parse_seconds(option: str, texts: Iterable[str], sensors: Sequence[str], signed: bool) -> dict[str, int]:
    """Read each SENSOR=SECONDS, or SECONDS for every sensor not named, as nanoseconds by sensor."""
    common, named = {}, {}
    for text in texts:
        name, _, number = (part.strip() for part in text.rpartition("="))
        try:
            seconds = float(number)
        except ValueError:
            seconds = math.nan
        if not (abs(seconds) <= _MOST_SECONDS and (signed or seconds >= 0)):
            raise SettingsError(
                f'{option} is "{text}". Write SENSOR=SECONDS, as in {sensors[0]}=0.3, or SECONDS for all'
                + ("." if signed else ". A delay is never negative.")
            )
        if not name:
            common = dict.fromkeys(sensors, round(seconds * NS_PER_S))
        elif name in sensors:
            named[name] = round(seconds * NS_PER_S)
        else:
            raise SettingsError(f"{option}: {unknown('sensor', name, sensors)}")
    return common | named


@dataclass(frozen=True)
class Faults:
    """drops: when sensors are silent. sticks: when they repeat their last reading.

    delays_ns: how late each sensor's readings arrive. offsets_ns: how far its stamps are ahead.
    """

    drops: Sequence[Outage] = ()
    delays_ns: Mapping[str, int] = field(default_factory=dict)
    offsets_ns: Mapping[str, int] = field(default_factory=dict)
    sticks: Sequence[Outage] = ()

    def stuck(self, events: Iterable[Event]) -> Iterable[Event]:
        """Give the events, with each stuck sensor's last value in place of its readings."""
        return self._stuck(events) if self.sticks else events

    def _stuck(self, events: Iterable[Event]) -> Iterator[Event]:
        first_ns, held = None, {}
        for event in events:
            first_ns = event.stamp_ns if first_ns is None else first_ns
            elapsed_s = (event.stamp_ns - first_ns) / NS_PER_S
            is_stuck = any(stick.covers(event.sensor, elapsed_s) for stick in self.sticks)
            if event.reading is not None and not (is_stuck and event.sensor in held):
                held[event.sensor] = event.reading
            if is_stuck and isinstance(event.reading, Sound):
                level = np.full_like(event.reading.samples, held[event.sensor].samples[-1])
                yield event._replace(reading=Sound(level, event.reading.rate_hz))
            elif is_stuck and event.reading is not None:
                last = np.asarray(held[event.sensor])
                # A whole window of floats is held at its last step; a frame stays as it is.
                is_window = last.ndim == 2 and last.dtype.kind == "f"
                yield event._replace(reading=np.broadcast_to(last[-1], last.shape) if is_window else last)
            else:
                yield event

    def on_arrival(self, events: Iterable[Event], max_delay_s: float) -> Iterator[tuple[int, Event]]:
        """Give the events by the time they happen. A row is asked for once its readings can be in."""
        limit_ns = round(max_delay_s * NS_PER_S)
        wait_ns = max((delay_ns for delay_ns in self.delays_ns.values() if delay_ns <= limit_ns), default=0)
        waiting: list[tuple[int, int, Event]] = []
        for index, event in enumerate(events):
            delay_ns = wait_ns if event.sensor is None else self.delays_ns.get(event.sensor, 0)
            heapq.heappush(waiting, (event.stamp_ns + delay_ns, index, event))
            while waiting and waiting[0][0] <= event.stamp_ns:
                yield heapq.heappop(waiting)[::2]
        yield from (entry[::2] for entry in sorted(waiting))
