"""Gathers the sensors' readings into the rows that the filter steps through, as the training data did."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Any

import numpy as np

from ..basics.sound_blocks import sound_window
from ..basics.stamps import NS_PER_S
from ..basics.windows import Grid, series_row
from .sensors import Reading, Sensor
from .stuck import Trace


class Row:
    """One usable reading, or None, from each sensor.

    reach_ns: a reading stamped up to this could still change the row.
    outcome: the step through it, once something has needed that.
    glimpse: the last answer that joined it with other rows' readings, which the monitor makes do with.
    traces: for windows, what each sensor's watch for stuck channels has seen up to here.
    """

    __slots__ = ("glimpse", "outcome", "reach_ns", "readings", "stamp_ns", "traces")

    def __init__(self, stamp_ns: int, reach_ns: int, readings: list[Reading | None]) -> None:
        self.stamp_ns, self.reach_ns, self.readings = stamp_ns, reach_ns, readings
        self.outcome: Any = None
        self.glimpse: Any = None
        self.traces: list[Trace | None] = []


class StampedRows:
    """Rows of a model that takes whole rows: each reading is in exactly one.

    Real sensors never share a stamp, so those that tick within half a training period make one row.
    """

    def __init__(self, sensors: list[Sensor]) -> None:
        self.sensors = sensors
        rates_hz = [sensor.entry.origin.get("rate_hz") for sensor in sensors]
        self.span_ns = min((int(NS_PER_S / 2 / rate) for rate in rates_hz if rate), default=0)

    def after(self, last: Row | None, now_ns: int, settled_ns: Any) -> Row | None:
        """Return the row that follows `last`, from the readings up to `now_ns`."""
        if last is not None and last.stamp_ns >= now_ns:
            return None
        waiting = []
        first_ns, end_ns = now_ns + 1, now_ns
        for position, sensor in enumerate(self.sensors):
            stamps = sensor.stamps
            index, count = 0 if last is None else bisect_right(stamps, last.stamp_ns), len(stamps)
            if index < count:
                stamp_ns = stamps[index]
                waiting.append((position, stamp_ns, sensor.readings[index]))
                if stamp_ns < first_ns:
                    first_ns = stamp_ns
                if index + 1 < count and stamps[index + 1] <= end_ns:
                    end_ns = stamps[index + 1] - 1
        if first_ns > now_ns:
            return None
        reach_ns, row_ns, members = first_ns + self.span_ns, first_ns, 0
        readings: list[Reading | None] = [None] * len(self.sensors)
        for position, stamp_ns, reading in waiting:
            if stamp_ns <= end_ns and stamp_ns <= reach_ns:
                members += 1
                if stamp_ns > row_ns:
                    row_ns = stamp_ns
                if reading.usable:
                    readings[position] = reading
        return Row(row_ns, row_ns if members == len(readings) else reach_ns, readings)

    def standing(self, last: Row, held: list[Reading | None], now_ns: int) -> list[Reading | None]:
        """Return what the answer at `now_ns` rests on: every reading that isn't stale."""
        return held


class WindowedRows:
    """Rows of a model that takes raw readings: windows on a grid that starts at the first stamp."""

    def __init__(self, sensors: list[Sensor], length_s: float, hop_s: float) -> None:
        self.sensors = sensors
        self.grid = Grid.starting(0, length_s, hop_s)
        self.span_ns = self.grid.length_ns
        self.anchored = False

    def after(self, last: Row | None, now_ns: int, settled_ns: Any) -> Row | None:
        """Return the next window that isn't empty, among those that end after `settled_ns`, by `now_ns`."""
        if last is None and not (self.anchored and self.grid.origin_ns < settled_ns):
            firsts_ns = [sensor.stamps[0] for sensor in self.sensors if sensor.stamps]
            if not firsts_ns:
                return None
            self.grid, self.anchored = Grid(min(firsts_ns), self.grid.length_ns, self.grid.hop_ns), True
        grid = self.grid
        start_ns = grid.origin_ns if last is None else last.stamp_ns - grid.length_ns + grid.hop_ns
        if start_ns + grid.length_ns <= settled_ns:
            start_ns = grid.start(int(grid.closed(settled_ns)))
        while (end_ns := start_ns + grid.length_ns) <= now_ns:
            readings = [_window(sensor, start_ns, end_ns) for sensor in self.sensors]
            if any(readings):
                return self._watched(Row(end_ns, end_ns - 1, readings), last)
            # However long a silence lasts, it is crossed in one jump.
            start_ns += grid.hop_ns
            next_ns = min(_first_from(sensor.stamps, start_ns, now_ns) for sensor in self.sensors)
            start_ns = max(start_ns, grid.start(int(grid.closed(next_ns))))
        return None

    def _watched(self, row: Row, last: Row | None) -> Row:
        row.traces = list(last.traces) if last else [None] * len(self.sensors)
        for index, (sensor, reading) in enumerate(zip(self.sensors, row.readings, strict=True)):
            if sensor.watch and reading:
                row.traces[index], gapped = sensor.watch.judge(
                    row.traces[index], row.stamp_ns, reading.values
                )
                if gapped:  # A slow sensor's reading may serve in other windows too.
                    row.readings[index] = own = Reading(reading.values, reading.since_ns)
                    own.gapped = gapped
        return row

    def standing(self, last: Row, held: list[Reading | None], now_ns: int) -> list[Reading | None]:
        """Return what the answer at `now_ns` rests on: the latest window, less the stale sensors."""
        if now_ns - last.stamp_ns >= self.grid.hop_ns:
            return [None] * len(held)
        return [reading if fresh else None for reading, fresh in zip(last.readings, held, strict=True)]


def _first_from(stamps: list[int], start_ns: int, otherwise: int) -> int:
    index = bisect_left(stamps, start_ns)
    return stamps[index] if index < len(stamps) else otherwise


def _window(sensor: Sensor, start_ns: int, end_ns: int) -> Reading | None:
    first, past = bisect_left(sensor.stamps, start_ns), bisect_left(sensor.stamps, end_ns)
    if sensor.microphone:
        first = max(first - 1, 0)
        blocks = zip(sensor.stamps[first:past], (r.values for r in sensor.readings[first:past]), strict=True)
        sound = sound_window(blocks, start_ns, end_ns)
        return Reading(sound) if sound else None
    if first == past or not sensor.readings[past - 1].usable:
        return None
    if not sensor.parser.is_raw:
        return sensor.readings[past - 1]
    packed = b"".join([reading.values for reading in sensor.readings[first:past]])
    values = np.frombuffer(packed, np.float32).reshape(past - first, -1)
    row = series_row(np.array(sensor.stamps[first:past]), values, start_ns, end_ns, sensor.entry.shape[0])
    return None if row is None else Reading(row.tobytes())
