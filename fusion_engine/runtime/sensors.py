"""One sensor's readings, from their arrival until no row can need them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import deque
from typing import Any

import numpy as np

from ..basics.errors import DataError
from ..basics.stamps import NS_PER_S
from .frames import IMAGE_KINDS, as_frame
from .manifest import SensorEntry

COUNTS = ("used", "late", "repeated", "foreign_clock", "invalid", "overflow")
_QUEUED_FRAMES, _QUEUED_ROWS, _QUEUED_RAW = 64, 4096, 16384


class Reading:
    """A reading's bytes, which are empty where the sensor said that it has nothing.

    since_ns: when the sensor began to give this very value. usable: neither empty nor frozen.
    features: what each costly encoder made of it.
    """

    __slots__ = ("features", "since_ns", "usable", "values")

    def __init__(self, values: bytes, since_ns: int = 0, usable: bool = True) -> None:
        self.values, self.since_ns, self.usable = values, since_ns, usable
        self.features: dict[str, bytes] | None = None


class Sensor:
    """Pushing threads append to `inbox`. The estimating thread sorts that into `stamps` and `readings`."""

    def __init__(self, entry: SensorEntry, windowed: bool, timeout_s: float, queue_size: int | None) -> None:
        self.entry, self.name, self.windowed = entry, entry.name, windowed
        self.is_image = entry.kind in IMAGE_KINDS
        self.is_raw = windowed and entry.kind == "series"
        self.shape = tuple(entry.shape[1:] if self.is_raw else entry.shape)
        self.timeout_ns = round(timeout_s * NS_PER_S)
        self.frozen_ns = math.inf if entry.frozen_after_s is None else entry.frozen_after_s * NS_PER_S
        usual = _QUEUED_FRAMES if self.is_image else _QUEUED_RAW if self.is_raw else _QUEUED_ROWS
        # A window's own readings come on top, so that no choice of queue can starve it.
        self.capacity = (queue_size or usual) + (2 * entry.shape[0] if self.is_raw else 0)
        self.inbox: deque[tuple[int, bytes]] = deque(maxlen=self.capacity)
        self.counts = dict.fromkeys(COUNTS, 0)
        self.forget()

    def forget(self) -> None:
        self.stamps: list[int] = []
        self.readings: list[Reading] = []
        self.heard = False
        self.refused_in_a_row = 0

    def parse(self, reading: Any) -> bytes:
        """Return a copy of a reading as bytes; empty for None or all NaN, which mean "nothing"."""
        if reading is None:
            return b""
        try:
            values = np.asarray(reading)
        except ValueError as error:
            raise DataError(f'A reading of "{self.name}" is not an array of numbers: {error}') from error
        if self.is_image:
            return as_frame(values, self.entry).tobytes()
        if values.dtype.kind not in "fiub":
            found = "text" if values.dtype.kind in "US" else f"{values.dtype} values"
            raise DataError(f'A reading of "{self.name}" holds {found}. Give numbers, as a list or an array.')
        if values.shape != self.shape and (values.shape, self.shape) != ((), (1,)):
            channels = f" ({', '.join(self.entry.channels)})" if self.is_raw and self.entry.channels else ""
            raise DataError(
                f'A reading of "{self.name}" has shape {values.shape}. '
                f"Give one {'raw reading' if self.is_raw else 'row'}, of shape {self.shape}{channels}."
            )
        values = values.astype(np.float32, copy=False)
        if self.windowed:
            return values.tobytes() if np.isfinite(values).all() else b""
        return b"" if math.isnan(values.item(0)) and np.isnan(values).all() else values.tobytes()

    def insert(self, stamp_ns: int, values: bytes) -> bool:
        """Put a reading in order of time, and return whether it was new."""
        if self.windowed and not values:
            self.counts["invalid"] += 1
            return False
        stamps, readings, since_ns = self.stamps, self.readings, stamp_ns
        index = bisect_right(stamps, stamp_ns)
        if index:
            same = readings[index - 1].values == values
            # Raw readings under a coarse clock do share stamps; rows don't.
            if stamps[index - 1] == stamp_ns and (same or not self.windowed):
                self.counts["repeated"] += 1
                return False
            if same:
                since_ns = readings[index - 1].since_ns
        stamps.insert(index, stamp_ns)
        readings.insert(
            index, Reading(values, since_ns, bool(values) and stamp_ns - since_ns <= self.frozen_ns)
        )
        self.counts["used"] += 1
        self.refused_in_a_row = 0
        return True

    def held(self, now_ns: int) -> tuple[Reading | None, bool]:
        """Return the reading that stands at this time, if any, and whether the sensor is stale."""
        index = bisect_right(self.stamps, now_ns) - 1
        if index < 0:
            return None, self.heard and not self.stamps
        reading = self.readings[index]
        if now_ns - self.stamps[index] > self.timeout_ns:
            return None, True
        return (reading, False) if reading.usable else (None, bool(reading.values))

    def trim(self, before_ns: int) -> None:
        """Drop the readings before this time, but for the last, which may still stand."""
        self.drop(bisect_right(self.stamps, before_ns) - 1)

    def drop(self, count: int) -> None:
        if count > 0:
            del self.stamps[:count], self.readings[:count]
