"""The live model."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from ..basics.assessment import STATUSES, Assessment
from ..basics.errors import DataError, SettingsError, unknown
from ..basics.stamps import NS_PER_S
from .graphs import Graphs, Outcome
from .intake import Intake, stamp_in_ns
from .manifest import Manifest
from .rows import Row, StampedRows, WindowedRows
from .sensors import Reading, Sensor

_TRIM_EVERY = 16


class LiveFusion:
    """Fuses sensors that tick at their own rates, and gives the trained model's answers row for row.

    folder: what `fusion-engine export` wrote.
    threads: the most cores that a costly encoder may use.
    timeout_s: the silence after which a sensor is stale, for all or by name. By default as in training.
    max_delay_s: how long after its stamp a reading may arrive and still be put in its place.
    queue_size: readings kept for each sensor between estimates. Past it, the oldest are dropped.
    whole_rows: for a model trained on windows, take whole windows in place of raw readings.

    A stamp is in seconds, or a numpy `datetime64` or `timedelta64`. Any thread may call any method.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        threads: int = 1,
        timeout_s: float | Mapping[str, float] | None = None,
        max_delay_s: float = 1.0,
        queue_size: int | None = None,
        whole_rows: bool = False,
    ) -> None:
        self.manifest = manifest = Manifest.read(Path(folder))
        _check("threads", threads, Integral, 1)
        _check("max_delay_s", max_delay_s, Real, 0)
        if queue_size is not None:
            _check("queue_size", queue_size, Integral, 1)
        self.window = None if whole_rows else manifest.window
        self.classes = np.array(manifest.classes)
        timeouts_s = _timeouts(manifest, timeout_s)
        self._sensors = sensors = [
            Sensor(entry, self.window is not None, timeouts_s[entry.name], queue_size)
            for entry in manifest.sensors
        ]
        by_name = {sensor.name: sensor for sensor in sensors}
        self._by_name = {**{view.name: by_name[view.sensor] for view in manifest.views}, **by_name}
        self._views = [(view.name, sensors.index(by_name[view.sensor])) for view in manifest.views]
        self._graphs = Graphs(Path(folder), manifest, int(threads))
        self._intake = Intake(sensors, round(max_delay_s * NS_PER_S))
        self._lock = threading.Lock()
        self._nothing: list[Reading | None] = [None] * len(sensors)
        self._estimates = 0
        self._forget()

    def push(self, sensor: str, reading: Any, stamp: Any) -> None:
        """Queue a copy of one raw reading where the model was trained on windows, otherwise of one row.

        None, or all NaN, says that the sensor has nothing. No network runs here.
        """
        found = self._by_name.get(sensor) if isinstance(sensor, str) else None
        if found is None:
            raise DataError(unknown("sensor", sensor, self._by_name))
        entry = stamp_in_ns(stamp), found.parse(reading)
        with self._intake.lock:
            if len(found.inbox) == found.capacity:
                found.counts["overflow"] += 1
            found.inbox.append(entry)

    def estimate(self, stamp: Any = None) -> Assessment:
        """Return the answer at this time, from the readings up to it; by default at the newest reading."""
        now_ns = None if stamp is None else stamp_in_ns(stamp)
        with self._lock:
            answer = self._assess(self._catch_up(now_ns), 0)
        if self._intake.complaints:
            self._intake.complain()
        return answer

    def forecast(self, ahead_s: float) -> Assessment:
        """Return the answer to expect this long after the newest reading or estimate, if no more arrive.

        A model without a filter can only hold its readings until they are stale.
        """
        _check("ahead_s", ahead_s, Real, 0)
        with self._lock:
            return self._assess(self._catch_up(None), round(ahead_s * NS_PER_S))

    def reset(self) -> None:
        """Start a new sequence: forget the readings, the filter's state, the time and the counts."""
        with self._lock, self._intake.lock:
            self._forget()
            self._intake.warned.clear()
            for sensor in self._sensors:
                sensor.inbox.clear()
                sensor.counts = dict.fromkeys(sensor.counts, 0)

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """For each sensor, what became of its readings up to the last estimate."""
        return {sensor.name: dict(sensor.counts) for sensor in self._sensors}

    @property
    def encoder_runs(self) -> dict[str, tuple[int, float]]:
        """For each view with a costly encoder, how often that has run, and the seconds it took in all."""
        return dict(self._graphs.encoded)

    def _forget(self) -> None:
        self._intake.forget()
        window = self.window
        self._cutter = WindowedRows(self._sensors, **window) if window else StampedRows(self._sensors)
        self._rows: list[Row] = []
        self._now_ns: Any = -math.inf

    def _catch_up(self, now_ns: int | None) -> int:
        """Bring the rows up to a time, making again those that a delayed reading belongs in."""
        intake = self._intake
        if now_ns is None and (now_ns := intake.newest_ns()) is None:
            return 0
        if now_ns < intake.horizon_ns:
            if intake.went_back(now_ns):
                self._forget()
            else:
                now_ns = int(self._now_ns)
        rows = self._rows
        changed_ns = min(intake.admit(now_ns), self._now_ns + 1)
        while rows and (rows[-1].reach_ns >= changed_ns or rows[-1].stamp_ns > now_ns):
            rows.pop()
        row, kept = rows[-1] if rows else None, len(rows)
        while (row := self._cutter.after(row, now_ns, intake.horizon_ns)) is not None:
            rows.append(row)
        self._now_ns = now_ns
        intake.advance(now_ns)
        self._estimates += 1
        if self._estimates % _TRIM_EVERY == 0 or len(rows) > kept + _TRIM_EVERY:
            self._trim()
        return now_ns

    def _trim(self) -> None:
        """Drop what no reading can change any more, but for the two rows that the next step starts from."""
        rows, horizon_ns = self._rows, self._intake.horizon_ns
        final = 0
        while final < len(rows) and max(rows[final].stamp_ns, rows[final].reach_ns) < horizon_ns:
            final += 1
        if final >= 2:
            self._before(final - 1)
            del rows[: final - 2]
        for sensor in self._sensors:
            sensor.trim(horizon_ns - self._cutter.span_ns - 1)

    def _before(self, index: int) -> tuple[np.ndarray, float]:
        """Return the filter's state before a row, and the seconds since. Rows are stepped on demand."""
        rows, graphs = self._rows, self._graphs
        if not index or not self.manifest.filtered:
            return graphs.start, 0.0
        last = rows[index - 1]
        if last.outcome is None:
            first = index - 1
            while first and rows[first - 1].outcome is None:
                first -= 1
            for behind in range(first, index):
                state, dt_s = self._before(behind)
                rows[behind].outcome = graphs.step(state, rows[behind].readings, dt_s)
        return last.outcome.state, (rows[index].stamp_ns - last.stamp_ns) / NS_PER_S

    def _assess(self, now_ns: int, ahead_ns: int) -> Assessment:
        filtered, rows, graphs = self.manifest.filtered, self._rows, self._graphs
        held_at_ns = now_ns if filtered else now_ns + ahead_ns
        held, stale = zip(*[sensor.held(held_at_ns) for sensor in self._sensors], strict=True)
        if not rows:
            return self._unpack(graphs.step(graphs.start, self._nothing, 0.0), stale)
        row = rows[-1]
        standing = self._cutter.standing(row, list(held), now_ns)
        silent = not any(standing)
        # With nothing standing, the filter coasts on from the last row.
        readings = row.readings if silent and filtered else standing
        own = readings == row.readings
        outcome = row.outcome if own else None
        if outcome is None:
            state, dt_s = self._before(len(rows) - 1)
            outcome = graphs.step(state, readings, dt_s)
            if own:
                row.outcome = outcome
        if filtered and (silent or ahead_ns):
            outcome = graphs.step(
                outcome.state, standing, (now_ns + ahead_ns - row.stamp_ns) / NS_PER_S, False
            )
        return self._unpack(outcome, stale)

    def _unpack(self, outcome: Outcome, stale: tuple[bool, ...]) -> Assessment:
        answer, count = outcome.answer, len(self.classes)
        probability = answer[:count].copy()
        *codes, uncertainty, conflict, abstain = answer[2 * count :].tolist()
        status = {
            name: "stale" if stale[sensor] else STATUSES[int(code)]
            for (name, sensor), code in zip(self._views, codes, strict=True)
        }
        label, included = self.manifest.classes[probability.argmax()], answer[count : 2 * count].astype(bool)
        return Assessment(
            label, probability, uncertainty, conflict, abstain > 0, included, status, self.classes
        )


def _timeouts(manifest: Manifest, given: float | Mapping[str, float] | None) -> dict[str, float]:
    timeouts_s = {entry.name: entry.timeout_s for entry in manifest.sensors}
    if given is not None:
        for name, seconds in (
            given if isinstance(given, Mapping) else dict.fromkeys(timeouts_s, given)
        ).items():
            if name not in timeouts_s:
                raise SettingsError(f"timeout_s: {unknown('sensor', name, timeouts_s)}")
            _check("timeout_s", seconds, Real, 0)
            timeouts_s[name] = seconds
    return timeouts_s


def _check(name: str, value: Any, kind: type, least: int) -> None:
    if not (isinstance(value, kind) and least <= value < 1e9):  # type: ignore[operator]
        number = "a whole number" if kind is Integral else "a number of seconds"
        raise SettingsError(f"{name} is {value!r} but must be {number}, at least {least} and under 1e9.")
