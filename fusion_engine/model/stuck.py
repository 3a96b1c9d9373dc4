"""Learns how still each channel gets in training, and later turns the stuck ones into gaps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from fusion_engine.basics.kinds import VIEW_KINDS
from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.basics.stillness import Stillness, motion
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.timeline import in_time_order
from fusion_engine.data.views import View, ViewSpec
from fusion_engine.model.categories import indicator_columns
from fusion_engine.model.matching import in_trained_order, matched
from fusion_engine.settings.model import ModelSettings

# Still is this share of the least that a channel commonly moves, when it moves at all. A looser measure
# would take a long rest, at the sensor's own noise, for a fault.
_STILL_SHARE, _COMMON, _FEW_CHANNELS = 0.25, 0.01, 32
# A healthy sensor soon beats its record, so it is stuck only at this many times that.
_RECORDS = 2
_CELLS_AT_ONCE, _SAMPLED_PIECES = 1 << 18, 16


@dataclass(frozen=True)
class _Track:
    """A view's present rows in order of time. firsts, gaps_ns: (N, 1), as `Stillness.along` takes them."""

    view: View
    rows: np.ndarray
    firsts: np.ndarray
    gaps_ns: np.ndarray

    @classmethod
    def of(cls, view: View, data: Dataset) -> "_Track":
        """Stamps alone make one sequence. With neither those nor sequences, each row is one by itself."""
        rows = in_time_order(data.sequence, data.stamp_ns, len(data))
        rows = rows[view.present[rows]]
        firsts, gaps_ns = np.ones(len(rows), bool), np.full(len(rows), np.iinfo(np.int64).max)
        if data.sequence is not None:
            firsts[1:] = data.sequence[rows[1:]] != data.sequence[rows[:-1]]
        elif data.stamp_ns is not None:
            firsts[1:] = False
        if data.stamp_ns is not None:
            np.copyto(gaps_ns[1:], np.diff(data.stamp_ns[rows]), where=~firsts[1:])
        return cls(view, rows, firsts[:, None], gaps_ns[:, None])

    @property
    def pieces(self) -> list[slice]:
        size = max(16, _CELLS_AT_ONCE // prod(self.view.spec.shape))
        return [slice(start, start + size) for start in range(0, len(self.rows), size)]

    def read(self, piece: slice) -> np.ndarray:
        values = self.view.read(self.rows[piece]).astype(np.float32, copy=False)
        return values.reshape(len(values), -1, values.shape[-1])

    def still_ns(self, stillness: Stillness) -> Iterator[tuple[slice, np.ndarray]]:
        rest = stillness.start()
        for piece in self.pieces:
            found, rest = stillness.along(rest, self.read(piece), self.firsts[piece], self.gaps_ns[piece])
            yield piece, found


def with_stillness(data: Dataset, settings: ModelSettings) -> Dataset:
    """Return the training data with `stillness` in the `origin` of the views that can get stuck."""
    views, specs = dict(data.views), {name: view.spec for name, view in data.views.items()}
    kinds = {view.source or name: view.kind for name, view in settings.views_of(specs).items()}
    for name, spec in ((name, specs[name]) for name in kinds):
        if not VIEW_KINDS[kinds[name] or spec.kind].is_measured:
            continue
        if found := _learned(_Track.of(matched(data, spec.with_origin(gaps=True)), data)):
            # This takes the place of the live runtime's own, cruder watch for a value that repeats.
            views[name] = replace(views[name], spec=spec.with_origin(stillness=found, longest_repeat_s=None))
    return replace(data, views=views)


def _learned(track: _Track) -> dict[str, Any] | None:
    firsts, has_steps = track.firsts[:, 0], prod(track.view.spec.shape[:-1]) > 1
    if not len(firsts) or (firsts.all() and not has_steps):
        return None
    tolerance = _tolerance(track)
    record, endless = np.zeros((2, len(tolerance)), np.int64)
    starts = np.maximum.accumulate(np.arange(len(firsts)) * firsts)
    motions, lasts = np.arange(len(firsts)) - starts + has_steps, np.append(firsts[1:], True)
    for piece, still in track.still_ns(Stillness(tolerance, record, period_ns=1)):
        throughout = lasts[piece, None] & (still == motions[piece, None])
        record, endless = np.maximum(record, still.max(0)), np.maximum(endless, (still * throughout).max(0))
    # A record that lasted a whole sequence was cut short, so nothing says how long is too long.
    watched = (tolerance > 0) & ((endless < record) | (record == 0))
    watched[track.view.spec.origin.get("unused", [])] = False
    watched[indicator_columns(track.view.spec)] = False  # A state, such as a gear, may hold for ever.
    if not watched.any():
        return None
    # Two values may be alike by chance; three or more, in one window or several rows, hardly.
    least = 0 if prod(track.view.spec.shape[:-1]) > 2 else 1.5
    gaps_ns = track.gaps_ns[(track.gaps_ns > 0) & (track.gaps_ns < np.iinfo(np.int64).max)]
    return {
        "tolerance": np.where(watched, tolerance, -1).tolist(),
        "limit_rows": np.maximum(_RECORDS * record - 0.5, least).tolist(),
        "period_s": float(np.median(gaps_ns)) / NS_PER_S if len(gaps_ns) else 0.0,
    }


def _tolerance(track: _Track) -> np.ndarray:
    """Return (C,), with -1 for a channel that never moves."""
    pieces, unknown = track.pieces, np.full(track.view.spec.shape[-1], np.nan, np.float32)
    sampled = pieces[:: -(-len(pieces) // _SAMPLED_PIECES)]
    moves = np.concatenate([motion(track.read(piece), unknown, track.firsts[piece])[0] for piece in sampled])
    moving = moves > 0
    # Among very many channels, some would otherwise be still twice running by chance.
    common = _COMMON / max(1, len(unknown) / _FEW_CHANNELS) ** 0.5
    ranks = (common * moving.sum(0, keepdims=True)).astype(int)
    least = np.take_along_axis(np.sort(np.where(moving, moves, np.inf), 0), ranks, 0)[0]
    return np.where(np.isfinite(least), _STILL_SHARE * least, -1)


def without_stuck(data: Dataset, stored: Mapping[str, ViewSpec]) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Return the data with gaps for stuck channels, and by stored view the rows (N,) that have any."""
    views, stuck = dict(data.views), {}
    for name, trained in stored.items():
        if name not in views or (stillness := Stillness.of(trained.origin)) is None:
            continue
        track = _Track.of(matched(data, trained), data)
        found = [sparse.csr_array(stillness.gaps(still_ns)) for _, still_ns in track.still_ns(stillness)]
        if not any(part.nnz for part in found):
            continue
        places, channels = sparse.vstack(found).nonzero()
        shape = len(data), trained.shape[-1]
        gaps = sparse.csr_array((np.ones(len(places), bool), (track.rows[places], channels)), shape)
        view, counts = in_trained_order(views[name], trained), np.diff(gaps.indptr)
        views[name] = View(view.spec, _Gapped(view, gaps), view.present & (counts < shape[1]))
        stuck[name] = counts > 0
    return replace(data, views=views), stuck


@dataclass(frozen=True)
class _Gapped:
    view: View
    gaps: sparse.csr_array

    @property
    def is_remote(self) -> bool:
        return self.view.is_remote

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        gaps = self.gaps[rows].toarray()
        return np.where(
            gaps[:, None] if len(self.view.spec.shape) > 1 else gaps, np.nan, self.view.read(rows)
        )
