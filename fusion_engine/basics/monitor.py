"""Follows the signs along one recording, and says what has changed. Logs and the live runtime share it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from .baseline import Baseline
from .fading import faded
from .health import Change

# Each row has this part in a sign's running mean. The first few count for more, up to twice as much.
_RATE, _LEAST_WEIGHT = 1 / 32, 0.25
# A change is over once its sign's mean has fallen to this share of the limit.
_OVER = 0.6
_REMEMBERED_ROWS = 256


def running_means(signs: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the signs' running means (N, S), and the `sums` (2, S) that the next rows go on from."""
    known = ~np.isnan(signs)
    rates = np.float32(_RATE) * known[:, None]
    added = np.stack([np.where(known, signs, 0), known], 1, dtype=np.float32) * rates
    added[0] += (1 - rates[0]) * sums
    totals = faded(added, 1 - rates)
    return totals[:, 0] / np.sqrt(np.maximum(totals[:, 1], _LEAST_WEIGHT)), totals[-1]


class Monitor:
    """Takes a recording's rows in order, in pieces of any size. A shallow copy goes on by itself.

    views: their names.
    watched: each view's name and way; the last is (None, "novelty"), for the samples as a whole.
    changes: by its number among those, the newest change. earliest: the same, from when it first began.
    """

    def __init__(self, baseline: Baseline, views: Sequence[str]) -> None:
        self._baseline, self._meanings = baseline, baseline.meanings
        kinds = [(kind, len(list(own))) for kind, own in groupby(sign[:2] for sign in self._meanings)]
        self.watched = [(None if view is None else views[view], way) for (view, way), _ in kinds]
        self._edges = np.cumsum([0, *(count for _, count in kinds)])
        self._sums = np.zeros((2, len(self._meanings)), np.float32)
        self._signs = self._sums[:0]
        self._places: list[list[Any]] = []
        self._alarmed = np.zeros(len(kinds), bool)
        self.changes: dict[int, Change] = {}
        self.earliest: dict[int, Change] = {}

    def add(self, signs: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return (N, watched) how far each has moved, where 1 is its limit, or NaN where a row can't tell.

        places: (N, 2) each row's number and stamp in nanoseconds, or (N, 1) without stamps.
        """
        means, self._sums = running_means(signs, self._sums)
        shares = self._baseline.sizes(means) / self._baseline.limits
        departure = np.maximum.reduceat(shares, self._edges[:-1], 1)
        self._signs, self._places = np.vstack([self._signs, signs]), self._places + places.tolist()
        self.changes, self.earliest, alarmed = dict(self.changes), dict(self.earliest), self._alarmed.copy()
        for kind in np.flatnonzero(alarmed | (departure.max(0) > 1)).tolist():
            alarmed[kind] = self._follow(kind, departure[:, kind], means, shares)
        self._signs, self._places = self._signs[-_REMEMBERED_ROWS:], self._places[-_REMEMBERED_ROWS:]
        self._alarmed = alarmed
        return np.where(np.logical_and.reduceat(np.isnan(signs), self._edges[:-1], 1), np.nan, departure)

    def _follow(self, kind: int, departure: np.ndarray, means: np.ndarray, shares: np.ndarray) -> bool:
        """Record the changes of one view and way among the newest rows. Return whether one goes on."""
        first, past = self._edges[kind : kind + 2]
        row, before, alarmed = 0, len(self._signs) - len(departure), bool(self._alarmed[kind])
        while True:
            if not alarmed:
                if (row := _next(departure > 1, row)) == len(departure):
                    return False
                sign = first + shares[row, first:past].argmax()
                since = self._place(self._onset(kind, before + row, sign, np.sign(means[row, sign])))
                self.changes[kind] = Change(*self.watched[kind], None, 0.0, 0.0, *since, None, None)
            change, end = self.changes[kind], _next(departure < _OVER, row)
            if end > row and departure[peak := row + departure[row:end].argmax()] > change.departure:
                sign = first + shares[peak, first:past].argmax()
                size, most = float(means[peak, sign]), float(departure[peak])
                change = replace(change, channel=self._meanings[sign].channel, size=size, departure=most)
            if end < len(departure):
                until_row, until_ns = self._place(before + end)
                change = replace(change, until_row=until_row, until_ns=until_ns)
            self.changes[kind], self.earliest[kind] = change, self.earliest.get(kind, change).joined(change)
            if end == len(departure):
                return True
            row, alarmed = end, False

    def _onset(self, kind: int, row: int, sign: int, direction: float) -> int:
        """Return the likeliest start of a step in a sign's mean, which has set off an alarm at this row."""
        start, numbers = max(0, row + 1 - _REMEMBERED_ROWS), [place[0] for place in self._places]
        if kind in self.changes and (ended := self.changes[kind].until_row) in numbers[start:row]:
            start = numbers.index(ended, start)
        backwards = np.nan_to_num(self._signs[start : row + 1, sign][::-1]) * direction
        return row - int((backwards.cumsum() / np.sqrt(np.arange(1, len(backwards) + 1))).argmax())

    def _place(self, row: int) -> tuple[int, int | None]:
        number, *stamp_ns = self._places[row]
        return number, stamp_ns[0] if stamp_ns else None


def _next(found: np.ndarray, start: int) -> int:
    """Return the first place from `start` on where `found` is true, or its length."""
    return start + int(np.append(found[start:], True).argmax())
