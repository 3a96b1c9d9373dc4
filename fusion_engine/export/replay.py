"""Plays recordings through the live runtime, as a robot would meet them."""

import re
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fusion_engine.basics.assessment import Assessment
from fusion_engine.basics.errors import DataError, SettingsError, unknown
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.export.recordings import Event, Recording, with_estimates
from fusion_engine.runtime import LiveFusion

# Called with a recording's name, the seconds into it, and the estimate there.
Watcher = Callable[[str, float, Assessment], None]
_SECONDS = r"\s*(\d+\.?\d*|\.\d+)?\s*"


@dataclass(frozen=True)
class Drop:
    """A sensor is silent from `start_s` until `end_s`, counted from the start of each recording."""

    sensor: str
    start_s: float
    end_s: float

    @classmethod
    def parse(cls, text: str, sensors: Sequence[str]) -> "Drop":
        """Read SENSOR@START:END. Without START it is from the beginning, and without END, to the end."""
        found = re.fullmatch(f"(.+)@{_SECONDS}:{_SECONDS}", text)
        if not found:
            raise SettingsError(
                f'--drop is "{text}". Write SENSOR@START:END in seconds, as in {sensors[0]}@5:10.'
            )
        drop = cls(found[1].strip(), float(found[2] or 0), float(found[3] or "inf"))
        if drop.sensor not in sensors:
            raise SettingsError(f"--drop: {unknown('sensor', drop.sensor, sensors)}")
        if drop.end_s <= drop.start_s:
            raise SettingsError(f'--drop is "{text}". Its end must come after its start.')
        return drop


@dataclass
class Replay:
    """The estimates of a replay, and what each sensor and estimate cost."""

    live: LiveFusion
    answers: list[Assessment] = field(default_factory=list)
    recordings: list[str] = field(default_factory=list)
    stamps_ns: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        names = list(self.live.counts)
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in names}
        self._push_s = {name: array("f") for name in names}
        self._age_s = {name: array("f") for name in names}
        self._estimate_s = array("f")

    def play(
        self,
        recordings: Iterable[Recording],
        drops: Sequence[Drop] = (),
        speed: float = 0,
        watch: Watcher | None = None,
    ) -> "Replay":
        """Play each recording from a fresh state, at `speed` times real time; 0 is as fast as can be."""
        for name, events in recordings:
            self.live.reset()
            began = time.monotonic()
            for elapsed_s, stamp_ns, answer in self._answers(events, drops):
                self.answers.append(answer)
                self.recordings.append(name)
                self.stamps_ns.append(stamp_ns)
                if speed:
                    time.sleep(max(0.0, began + elapsed_s / speed - time.monotonic()))
                if watch:
                    watch(name, elapsed_s, answer)
            self.live.estimate()  # so that the readings after the last row are counted too
            for sensor, counts in self.live.counts.items():
                self._counts[sensor].update(counts)
        if not self.answers:
            raise DataError(
                f"Nothing was played: no reading is from {', '.join(self._counts)}, or all were dropped."
            )
        return self

    def _answers(
        self, events: Iterable[Event], drops: Sequence[Drop]
    ) -> Iterator[tuple[float, int, Assessment]]:
        first_ns: list[int] = []
        newest_ns: dict[str, int] = {}
        windowed = self.live.window is not None

        def dropped(event: Event) -> bool:
            if not first_ns:
                first_ns.append(event.stamp_ns)
            elapsed_s = (event.stamp_ns - first_ns[0]) / NS_PER_S
            return any(d.sensor == event.sensor and d.start_s <= elapsed_s < d.end_s for d in drops)

        # Windows start at the first reading that gets through; rows go on even if none does.
        kept = (event for event in events if not (dropped(event) and windowed))
        for event in with_estimates(kept, self.live):
            stamp, began = np.datetime64(event.stamp_ns, "ns"), time.perf_counter()
            if event.sensor is None:
                answer = self.live.estimate(stamp)
                self._estimate_s.append(time.perf_counter() - began)
                for sensor, stamp_ns in newest_ns.items():
                    self._age_s[sensor].append((event.stamp_ns - stamp_ns) / NS_PER_S)
                yield (event.stamp_ns - first_ns[0]) / NS_PER_S, event.stamp_ns, answer
            elif windowed or not dropped(event):
                self.live.push(event.sensor, event.reading, stamp)
                self._push_s[event.sensor].append(time.perf_counter() - began)
                newest_ns[event.sensor] = event.stamp_ns

    @property
    def assessment(self) -> Assessment:
        """All the estimates as one, with the N axis."""
        columns: dict[str, Any] = {
            column.name: np.array([getattr(answer, column.name) for answer in self.answers])
            for column in fields(Assessment)
            if column.name not in ("status", "classes")
        }
        status = {view: np.array([a.status[view] for a in self.answers]) for view in self.answers[0].status}
        return Assessment(**columns, status=status, classes=self.live.classes)

    def summary(self) -> dict[str, Any]:
        """Return counts and median latencies, as JSON values. A reading's age is taken at each estimate."""
        views = {}
        for view in self.live.manifest.views:
            runs, seconds = self.live.encoder_runs.get(view.name, (0, 0.0))
            views[view.name] = {
                "status": dict(Counter(answer.status[view.name] for answer in self.answers)),
                "readings": dict(self._counts[view.sensor]),
                "push_ms": _percentile_ms(self._push_s[view.sensor], 50),
                "encoder_ms": 1e3 * seconds / runs if runs else None,
                "age_ms": _percentile_ms(self._age_s[view.sensor], 50),
            }
        return {
            "recordings": len(set(self.recordings)),
            "estimates": len(self.answers),
            "labels": dict(Counter(str(answer.label) for answer in self.answers).most_common()),
            "abstained": sum(answer.abstain for answer in self.answers),
            "estimate_ms": {
                "median": _percentile_ms(self._estimate_s, 50),
                "p99": _percentile_ms(self._estimate_s, 99),
            },
            "views": views,
        }


def _percentile_ms(seconds: Sequence[float], percent: float) -> float | None:
    return 1e3 * float(np.percentile(seconds, percent)) if seconds else None
