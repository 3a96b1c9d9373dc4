"""Feeds the live rows to the monitor, many at a time, so that a step hardly pays for it."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from io import BytesIO
from pathlib import Path

import numpy as np

from ..basics.assessment import STATUSES
from ..basics.baseline import Baseline, Observed
from ..basics.health import Health
from ..basics.monitor import Monitor
from .graphs import verified
from .manifest import BASELINE, STEP_GRAPH, Manifest
from .rows import Row

_ROWS_AT_ONCE = 128
_MISSING, _STUCK = STATUSES.index("missing"), STATUSES.index("stuck")
# A row's stamp, the step's answer if it was ever worked out, each sensor's numbers if they are watched,
# and the sensors that were stuck.
Noted = tuple[int, np.ndarray | None, list[bytes | None], list[int]]


class LiveHealth:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        arrays = {}
        if manifest.baseline is not None:
            arrays = dict(
                np.load(BytesIO(verified(folder / BASELINE, manifest.baseline)), allow_pickle=False)
            )
        self._baseline = Baseline.from_arrays(arrays, len(manifest.views))
        self._names, sensors = [view.name for view in manifest.views], [x.name for x in manifest.sensors]
        self._sensors = [sensors.index(view.sensor) for view in manifest.views]
        pairs = list(zip(self._sensors, self._baseline.views, strict=True))
        self._watched = [
            any(s == index and len(v.channels) for s, v in pairs) for index in range(len(sensors))
        ]
        self._steps = [manifest.sensors[sensor].shape[:-1] for sensor in self._sensors]
        self._fresh = Monitor(self._baseline, self._names)
        answer = manifest.graphs[STEP_GRAPH].outputs["answer"]
        self._at, self._unknown = answer.slices(), np.full(answer.shape[1], np.nan, np.float32)
        self.reset()

    def reset(self) -> None:
        self._monitor, self._count = copy(self._fresh), 0
        self._waiting: list[Noted] = []

    def take(self, rows: Sequence[Row]) -> None:
        """Take rows that can't change any more."""
        self._waiting += map(self._noted, rows)
        if len(self._waiting) >= _ROWS_AT_ONCE:
            self._work_off()

    def health(self, newest: Sequence[Row]) -> Health:
        """Return the changes that go on, after the rows that were taken and these newer ones."""
        self._work_off()
        monitor = copy(self._monitor)
        self._add(monitor, list(map(self._noted, newest)))
        changes = [change for change in monitor.changes.values() if change.until_row is None]
        return Health.of(np.array(["live"]), self._names, [changes])

    def _noted(self, row: Row) -> Noted:
        values, stuck = [], []
        for index, reading in enumerate(row.readings):
            values.append((reading.gapped or reading.values) if reading and self._watched[index] else None)
            if reading and reading.gapped:
                stuck.append(index)
        outcome = row.outcome or row.glimpse
        return row.stamp_ns, outcome and outcome.answer, values, stuck

    def _work_off(self) -> None:
        self._add(self._monitor, self._waiting)
        self._count, self._waiting = self._count + len(self._waiting), []

    def _add(self, monitor: Monitor, rows: list[Noted]) -> None:
        if not rows:
            return
        stamps_ns, given, values, stuck = zip(*rows, strict=True)
        answers, at = np.array([self._unknown if answer is None else answer for answer in given]), self._at
        status = np.nan_to_num(answers[:, at["status"]], nan=_MISSING)
        for row, sensors in enumerate(stuck):
            if sensors:
                status[row, np.isin(self._sensors, sensors)] = _STUCK
        strangeness = np.zeros((len(rows), 1 + len(self._names)))
        if "strangeness" in at:
            strangeness = answers[:, at["strangeness"]]
        targets = np.where(np.isnan(answers[:, 0]), -1, answers[:, at["probability"]].argmax(1))
        traits = [self._traits(v, [own[sensor] for own in values]) for v, sensor in enumerate(self._sensors)]
        signs = self._baseline.signs(Observed(traits, targets, strangeness, status))
        monitor.add(signs, np.column_stack([self._count + np.arange(len(rows)), stamps_ns]))

    def _traits(self, view: int, values: list[bytes | None]) -> np.ndarray:
        baseline = self._baseline.views[view]
        traits, present = np.full((len(values), baseline.width), np.nan), [x is not None for x in values]
        if baseline.width and any(present):
            readings = np.frombuffer(b"".join(filter(None, values)), np.float32)
            traits[present] = baseline.traits(readings.reshape(sum(present), *self._steps[view], -1))
        return traits
