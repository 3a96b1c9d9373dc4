"""Plays readings to a live model in simulated time, as they would arrive."""

from typing import NamedTuple

import numpy as np

START_NS = 1_700_000_000 * 10**9


class Arrival(NamedTuple):
    """One reading. Times are seconds from the start; `stamp_s` is by the sensor's own clock."""

    arrival_s: float
    sensor: str
    reading: np.ndarray
    stamp_s: float


def at(seconds):
    return np.datetime64(START_NS + round(seconds * 1e9), "ns")


def row_time_s(answer):
    return (answer.stamp_ns - START_NS) / 1e9


def play(live, arrivals, asked_s, witnessed=False, stamped=True):
    """Return the estimates at `asked_s`. `witnessed` tells the model when each reading arrived."""
    waiting, answers = sorted(arrivals, key=lambda one: one.arrival_s)[::-1], []
    for now_s in asked_s:
        while waiting and waiting[-1].arrival_s <= now_s:
            one = waiting.pop()
            live.push(one.sensor, one.reading, at(one.stamp_s), *([at(one.arrival_s)] if witnessed else []))
        answers.append(live.estimate(at(now_s) if stamped else None))
    return answers


def live_answers(live, views, sequence, stamp):
    for row, now in enumerate(stamp):
        if row and sequence[row] != sequence[row - 1]:
            live.reset()
        for name, view in views.items():
            live.push(name, view[row], now)
        yield live.estimate(now)


def loses_a_sensor(answer):
    return bool({"stale", "missing"} & set(answer.status.values()))
