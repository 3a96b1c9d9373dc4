"""The live model."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from ..basics.assessment import Estimate
from ..basics.errors import DataError, SettingsError, unknown
from ..basics.health import Health
from ..basics.stamps import NS_PER_S
from .estimates import Estimates
from .graphs import Graphs
from .health import LiveHealth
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
    max_delay_s: the longest wait for a reading. A steady lag beyond it is taken for a clock's offset.
    queue_size: readings kept for each sensor between estimates. Past it, the oldest are dropped.
    whole_rows: for a model trained on windows, take whole windows in place of raw readings. For one
        trained on clips of sound, take each push for a clip by itself.
    encoder_budget_s: the most time that an estimate spends on frames of rows that it only passes through.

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
        encoder_budget_s: float | None = None,
    ) -> None:
        self.manifest = manifest = Manifest.read(Path(folder))
        _check("threads", threads, Integral, 1)
        _check("max_delay_s", max_delay_s, Real, 0)
        if queue_size is not None:
            _check("queue_size", queue_size, Integral, 1)
        if encoder_budget_s is not None:
            _check("encoder_budget_s", encoder_budget_s, Real, 0)
        self.max_delay_s, self._budget_s, self._deadline_s = max_delay_s, encoder_budget_s, math.inf
        self.window = None if whole_rows else manifest.window
        self.classes = np.array(manifest.classes)
        timeouts_s, delay_ns = _timeouts(manifest, timeout_s), round(max_delay_s * NS_PER_S)
        in_blocks = not (whole_rows or manifest.filtered)
        self._sensors = sensors = [
            Sensor(entry, self.window is not None, timeouts_s[entry.name], delay_ns, queue_size, in_blocks)
            for entry in manifest.sensors
        ]
        by_name = {sensor.name: sensor for sensor in sensors}
        for view in manifest.views:
            if view.graph and manifest.graphs[view.graph].inputs["row"].shape[1] > 0 and not self.window:
                by_name[view.sensor].parser.has_fixed_length = True
        self._by_name = {**{view.name: by_name[view.sensor] for view in manifest.views}, **by_name}
        self._estimate_of = Estimates(manifest, self.classes).of
        self._graphs = Graphs(Path(folder), manifest, int(threads))
        self._health = LiveHealth(Path(folder), manifest)
        self._intake = Intake(sensors, delay_ns, self.window is None)
        self._lock = threading.Lock()
        self._nothing: list[Reading | None] = [None] * len(sensors)
        self._estimates = 0
        self._forget()

    def push(self, sensor: str, reading: Any, stamp: Any, arrival: Any = None) -> None:
        """Queue a copy of one raw reading where the model was trained on windows, otherwise of one row.

        Sound comes in blocks of any size, each stamped at its first sample, and a cloud as its points.
        None, or all NaN, says that the sensor has nothing. No network runs here.
        arrival: when it came, by the clock of the estimates. By default, since the last estimate.
        """
        found = self._by_name.get(sensor) if isinstance(sensor, str) else None
        if found is None:
            raise DataError(unknown("sensor", sensor, self._by_name))
        stamp_ns = stamp_in_ns(stamp)
        values, arrived_ns = found.parser.parse(reading), None if arrival is None else stamp_in_ns(arrival)
        with self._intake.lock:
            if found.microphone and values:
                for block_ns, block in found.microphone.readings(values, stamp_ns):
                    found.counts["overflow"] += len(found.inbox) == found.capacity
                    found.inbox.append((block_ns, block, arrived_ns))  # type: ignore[arg-type]
            else:
                if len(found.inbox) == found.capacity:
                    found.counts["overflow"] += 1
                found.inbox.append((stamp_ns, values, arrived_ns))
            if stamp_ns != found.pushed_ns:
                found.pushed_ns, found.pushed_s = stamp_ns, monotonic()

    def estimate(self, stamp: Any = None) -> Estimate:
        """Return the answer at this time, from the newest row whose readings are in.

        Without a stamp, the time is that of the newest reading, plus the real time since it was pushed.
        """
        now_ns = None if stamp is None else stamp_in_ns(stamp)
        with self._lock:
            answer = self._assess(self._catch_up(now_ns, True), 0)
        if self._intake.complaints:
            self._intake.complain()
        return answer

    def forecast(self, ahead_s: float) -> Estimate:
        """Return the answer to expect this long after the newest reading or estimate, if no more arrive.

        A model without a filter can only hold its readings until they are stale.
        """
        _check("ahead_s", ahead_s, Real, 0)
        with self._lock:
            answer = self._assess(self._catch_up(None, False), round(ahead_s * NS_PER_S))
        if self._intake.complaints:
            self._intake.complain()
        return answer

    def health(self) -> Health:
        """Return whether the rows up to the last estimate have changed from training, as one recording.

        It is what `monitor` finds in a log of them, less the changes that have faded again.
        """
        with self._lock:
            return self._health.health(self._rows)

    def reset(self) -> None:
        """Start a new sequence: forget the readings, the filter's state, the clocks, counts and health."""
        with self._lock, self._intake.lock:
            self._forget()
            self._intake.warned.clear()
            for sensor in self._sensors:
                sensor.reset()

    @property
    def timing(self) -> dict[str, dict[str, Any]]:
        """For each sensor, its `delay_s`, the `clock_offset_s` taken off its stamps, and any `warning`."""
        return {
            sensor.name: {
                "delay_s": round(sensor.delay.lateness_ns / NS_PER_S, 6),
                "clock_offset_s": sensor.clock.offset_ns / NS_PER_S,
                "warning": sensor.warning(),
            }
            for sensor in self._sensors
        }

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
        self._health.reset()
        self._cutter = self._new_cutter()
        self._rows: list[Row] = []
        self._now_ns, self._complete_ns = 0, 0

    def _new_cutter(self) -> StampedRows | WindowedRows:
        return WindowedRows(self._sensors, **self.window) if self.window else StampedRows(self._sensors)

    def _catch_up(self, given_ns: int | None, estimating: bool) -> int:
        """Bring the rows up to a time, and return for how long nothing has told the time."""
        intake = self._intake
        now_ns = intake.newest_ns(estimating) if given_ns is None else given_ns
        if now_ns is None:
            return 0
        if now_ns < intake.horizon_ns:
            if intake.went_back(now_ns):
                self._forget()
            else:
                now_ns, given_ns = self._now_ns, None
        began_s = monotonic()
        if self._budget_s is not None:
            self._deadline_s = began_s + self._budget_s
        made = self._cut(intake.admit(now_ns, estimating), now_ns)
        if given_ns is not None and given_ns != self._now_ns:
            intake.fed_s = began_s
        self._now_ns = now_ns
        intake.advance(now_ns)
        self._estimates += 1
        if self._estimates % _TRIM_EVERY == 0 or made > _TRIM_EVERY:
            self._trim()
        if given_ns is not None or not self._rows:
            return 0
        return max(round((began_s - intake.fed_s) * NS_PER_S), 0)

    def _cut(self, changed_ns: Any, now_ns: int) -> int:
        """Make the rows whose readings are in, again where a delayed one belongs. Return how many."""
        rows, settled_ns = self._rows, self._intake.settled_ns
        complete_ns = self._intake.complete_ns(now_ns)
        if self._intake.corrected and not (rows and rows[0].reach_ns < changed_ns):
            self._cutter = self._new_cutter()  # Its grid started at a stamp that was wrong.
        if changed_ns > self._complete_ns:
            changed_ns = self._complete_ns + 1
        while rows and (rows[-1].reach_ns >= changed_ns or rows[-1].stamp_ns > complete_ns):
            rows.pop()
        row, kept = rows[-1] if rows else None, len(rows)
        while (row := self._cutter.after(row, complete_ns, settled_ns)) is not None:
            rows.append(row)
        if complete_ns < now_ns and len(rows) > 1 and rows[-1].reach_ns > complete_ns:
            # A late sensor may still join this row.
            complete_ns = rows.pop().reach_ns - self._cutter.span_ns - 1
        self._complete_ns = complete_ns
        return len(rows) - kept

    def _trim(self) -> None:
        """Drop what no reading can change any more, but for the two rows that the next step starts from."""
        rows = self._rows
        settled_ns = min(self._intake.settled_ns, self._complete_ns)
        final = 0
        while final < len(rows) and max(rows[final].stamp_ns, rows[final].reach_ns) < settled_ns:
            final += 1
        if final >= 2:
            self._before(final - 1)
            self._health.take(rows[: final - 2])
            del rows[: final - 2]
        for sensor in self._sensors:
            sensor.trim(settled_ns - self._cutter.span_ns - 1)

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
                readings = rows[behind].readings
                if self._budget_s is not None and monotonic() + graphs.row_s > self._deadline_s:
                    readings = graphs.without_new_frames(readings)
                rows[behind].outcome = graphs.step(state, readings, dt_s)
        return last.outcome.state, (rows[index].stamp_ns - last.stamp_ns) / NS_PER_S

    def _assess(self, idle_ns: int, ahead_ns: int) -> Estimate:
        filtered, rows, graphs = self.manifest.filtered, self._rows, self._graphs
        complete_ns, now_ns = self._complete_ns, self._now_ns + idle_ns
        later_ns = idle_ns if filtered else idle_ns + ahead_ns
        held, faults, lead_ns = [], {}, 0
        for sensor in self._sensors:
            reading, is_stale = sensor.held(complete_ns, later_ns)
            held.append(reading)
            if is_stale:
                faults[sensor.name] = "stale"
            if sensor.clock.lead_ns > lead_ns and reading:
                lead_ns = sensor.clock.lead_ns
        if not rows:
            return self._estimate_of(graphs.step(graphs.start, self._nothing, 0.0), faults, None, math.inf)
        row = rows[-1]
        standing = self._cutter.standing(row, held, complete_ns)
        silent = not any(standing)
        for index, reading in enumerate(standing):
            if reading and reading.gapped:
                faults[self._sensors[index].name] = "stuck"
        # With nothing standing, the filter coasts on from the last row.
        readings = row.readings if silent and filtered else standing
        own = readings == row.readings
        outcome, stamp_ns = row.outcome if own else None, row.stamp_ns
        if outcome is None:
            state, dt_s = self._before(len(rows) - 1)
            outcome = graphs.step(state, readings, dt_s)
            if own:
                row.outcome = outcome
            elif not silent:
                row.glimpse = outcome
        if filtered and (silent or ahead_ns):
            until_ns = (now_ns if silent else self._now_ns) + ahead_ns
            outcome = graphs.step(outcome.state, standing, (until_ns - stamp_ns) / NS_PER_S, False)
        if not (own or silent or any(row.readings)):  # The row only says that a sensor has nothing.
            stamp_ns = max(reading.since_ns for reading in standing if reading)
        return self._estimate_of(
            outcome, faults, stamp_ns, (now_ns + ahead_ns + lead_ns - stamp_ns) / NS_PER_S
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
