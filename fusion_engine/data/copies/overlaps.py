"""Finds windows that share readings: by their stamps, or by a few steps that two of them hold."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fusion_engine.data.copies import hashing
from fusion_engine.data.copies.surprise import Frequencies, changes
from fusion_engine.data.timeline import in_time_order

# Enough for every step of a million windows against every other window.
_SURE_BITS = 56
_END_STEPS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
MOST_END_STEPS = _END_STEPS[-1]


class Spans(NamedTuple):
    """Row n covers `length` up to `end[n]`, on the timeline numbered `line[n]`."""

    line: np.ndarray
    end: np.ndarray
    length: int

    def take(self, rows: np.ndarray) -> "Spans":
        return Spans(self.line[rows], self.end[rows], self.length)

    def touching(self, chosen: np.ndarray) -> np.ndarray:
        """Return (N,) true for the rows that are chosen, or overlap one that is."""
        order = in_time_order(self.line, self.end, len(self.end))
        found = np.zeros(len(order), bool)
        for along in (order, order[::-1]):
            last = np.maximum.accumulate(np.where(chosen[along], np.arange(len(along)), 0))
            other = along[last]
            near = np.abs(self.end[along] - self.end[other]) < self.length
            found[along] |= chosen[other] & near & (self.line[along] == self.line[other])
        return found


class Ends:
    """Hashes the first and last few steps of windows. Of two that overlap, each holds an end of the other.

    sample: (S, T, C) windows, which show how many `steps` are too many to match by chance.
    levels: the different values that an end needs. Quiet sound dithers between a few, in patterns that recur.
    """

    def __init__(self, sample: np.ndarray, levels: int = 0) -> None:
        self._levels = levels
        for steps in _END_STEPS:
            self.steps = min(steps, sample.shape[1] // 2)
            cells = changes(sample[:, : self.steps], (1,))
            self._frequencies = Frequencies(cells)
            bits = self._frequencies.bits(cells, np.ones(len(cells), bool))
            if (bits >= _SURE_BITS).sum() > 0.9 * (bits > 0).sum() or self.steps < steps:
                break

    def of(self, windows: np.ndarray) -> np.ndarray:
        """Return (N, 2) hashes of each window's start and end; 0 for one that says too little."""
        found = []
        for end in (windows[:, : self.steps], windows[:, -self.steps :]):
            bits = self._frequencies.bits(changes(end, (1,)), np.ones(len(end), bool))
            if self._levels:
                levels = 1 + np.count_nonzero(np.diff(np.sort(end[..., 0])), axis=1)
                bits[levels < min(self._levels, self.steps)] = 0
            found.append(_stretches(end, self.steps)[:, 0] * (bits >= _SURE_BITS))
        return np.stack(found, axis=1)


def _stretches(windows: np.ndarray, steps: int) -> np.ndarray:
    """Return (N, T - steps + 1) hashes of every stretch of so many steps."""
    each = hashing.of_floats(windows)
    return hashing.joined(np.lib.stride_tricks.sliding_window_view(each, steps, axis=1))


def holders(ends: np.ndarray, steps: int, batches: Iterable[np.ndarray], skip: int = 0) -> np.ndarray:
    """Return (2, N): the first of `ends` that each window holds, and at which step; else -1 and 0."""
    known, first = np.unique(ends, return_index=True)
    shift = 60 - len(known).bit_length()
    # Most stretches are no end, which a table of leading bits shows faster than a search.
    likely = np.zeros(1 << 64 - shift, bool)
    likely[known[known > 0] >> shift] = True
    found = []
    for windows in batches:
        hashes = _stretches(hashing.unpadded(windows, steps), steps)[:, skip:]
        row, step = np.nonzero(likely[hashes >> shift])
        places = np.searchsorted(known, hashes[row, step]).clip(max=len(known) - 1)
        hits = np.flatnonzero(known[places] == hashes[row, step])
        hits = hits[np.unique(row[hits], return_index=True)[1]]
        batch = np.tile([[-1], [0]], len(windows))
        batch[:, row[hits]] = first[places[hits]], step[hits] + skip
        found.append(batch)
    return np.concatenate(found, axis=1)


def chained(following: np.ndarray, distance: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Return (2, N) each window's timeline and place on it, given the next window and how far off it starts.

    content: (N,) hashes of whole rows. Steps that different rows hold at the same place are no one moment,
    but something that recurs, such as a setpoint's ramp.
    """
    rows = np.arange(len(following))
    claims = np.unique(np.stack([following, distance, content.view(np.int64)], axis=1), axis=0)
    recurs = claims[1:, 0][(claims[1:, :2] == claims[:-1, :2]).all(1)]
    linked = (following >= 0) & ~np.isin(following, recurs)
    line, place = np.where(linked, following, rows), -distance * linked
    for _ in range(len(rows).bit_length()):
        line, place = line[line], place + place[line]
    # A chain that never ends is a signal that repeats itself.
    return np.where(linked[line], [rows, 0 * rows], [line, place])
