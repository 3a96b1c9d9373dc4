"""Plays recordings through the live runtime, as a robot would meet them."""

import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fusion_engine.basics.assessment import Assessment, Estimate
from fusion_engine.basics.errors import DataError
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.replay.faults import Faults
from fusion_engine.replay.recordings import Event, Recording, with_estimates
from fusion_engine.runtime import LiveFusion

# Called with a recording's name, the seconds into it, and the estimate there.
Watcher = Callable[[str, float, Estimate], None]


@dataclass
class Replay:
    """The estimates of a replay, and what each sensor and estimate cost."""

    live: LiveFusion
    answers: list[Estimate] = field(default_factory=list)
    recordings: list[str] = field(default_factory=list)
    stamps_ns: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        names = list(self.live.counts)
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in names}
        self._push_s = {name: array("f") for name in names}
        self._age_s = {name: array("f") for name in names}
        self._estimate_s = array("f")
        self._timing = self.live.timing

    def play(
        self,
        recordings: Iterable[Recording],
        faults: Faults | None = None,
        speed: float = 0,
        watch: Watcher | None = None,
    ) -> "Replay":
        """Play each recording from a fresh state, at `speed` times real time; 0 is as fast as can be."""
        for name, events in recordings:
            self.live.reset()
            began = time.monotonic()
            for elapsed_s, stamp_ns, answer in self._answers(events, faults or Faults()):
                self.answers.append(answer)
                self.recordings.append(name)
                self.stamps_ns.append(stamp_ns)
                if speed:
                    time.sleep(max(0.0, began + elapsed_s / speed - time.monotonic()))
                if watch:
                    watch(name, elapsed_s, answer)
            for sensor, counts in self.live.counts.items():
                self._counts[sensor].update(counts)
            for sensor, timing in self.live.timing.items():
                if timing["warning"] or not self._timing[sensor]["warning"]:
                    self._timing[sensor] = timing
        if not self.answers:
            raise DataError(
                f"Nothing was played: no reading is from {', '.join(self._counts)}, or all were dropped."
            )
        return self

    def _answers(self, events: Iterable[Event], faults: Faults) -> Iterator[tuple[float, int, Estimate]]:
        first_ns: list[int] = []
        newest_ns: dict[str, int] = {}
        windowed = self.live.window is not None

        def dropped(event: Event) -> bool:
            if not first_ns:
                first_ns.append(event.stamp_ns)
            elapsed_s = (event.stamp_ns - first_ns[0]) / NS_PER_S
            return any(drop.covers(event.sensor, elapsed_s) for drop in faults.drops)

        # Windows start at the first reading that gets through; rows go on even if none does.
        kept = (event for event in faults.stuck(events) if not (dropped(event) and windowed))
        now = None
        for now_ns, event in faults.on_arrival(with_estimates(kept, self.live), self.live.max_delay_s):
            now, began = np.datetime64(now_ns, "ns"), time.perf_counter()
            if event.sensor is None:
                answer = self.live.estimate(now)
                self._estimate_s.append(time.perf_counter() - began)
                for sensor, stamp_ns in newest_ns.items():
                    self._age_s[sensor].append((now_ns - stamp_ns) / NS_PER_S)
                yield (now_ns - first_ns[0]) / NS_PER_S, now_ns, answer
            elif windowed or not dropped(event):
                stamp = np.datetime64(event.stamp_ns + faults.offsets_ns.get(event.sensor, 0), "ns")
                self.live.push(event.sensor, event.reading, stamp, now)
                self._push_s[event.sensor].append(time.perf_counter() - began)
                newest_ns[event.sensor] = event.stamp_ns
        self.live.estimate(now)  # so that the readings after the last row are counted too

    @property
    def assessment(self) -> Assessment:
        """All the estimates as one, with the N axis."""
        columns: dict[str, Any] = {
            column.name: np.array([getattr(answer, column.name) for answer in self.answers])
            for column in fields(Assessment)
            if column.name not in ("status", "classes", "evidence", "unfiltered", "samples")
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
                **self._timing[view.sensor],
            }
        ages_s = [answer.age_s for answer in self.answers if not answer.abstain]
        return {
            "recordings": len(set(self.recordings)),
            "estimates": len(self.answers),
            "labels": dict(Counter(str(answer.label) for answer in self.answers).most_common()),
            "abstained": sum(answer.abstain for answer in self.answers),
            "estimate_ms": {
                "median": _percentile_ms(self._estimate_s, 50),
                "p99": _percentile_ms(self._estimate_s, 99),
            },
            "answer_age_ms": {"median": _percentile_ms(ages_s, 50), "p99": _percentile_ms(ages_s, 99)},
            "views": views,
        }


def _percentile_ms(seconds: Sequence[float], percent: float) -> float | None:
    return 1e3 * float(np.percentile(seconds, percent)) if seconds else None
