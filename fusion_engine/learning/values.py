"""Finds in the training rows the values that would spoil a model: sentinels, wild ones and large offsets."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fusion_engine.basics.errors import listed
from fusion_engine.data import roles
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View
from fusion_engine.learning.matching import sentinel_table, without_sentinels

_CELLS_IN_A_LOOK, _FEWEST_ROWS = 1 << 20, 256
# At most this share of a column's values can be wild. They lie _APART times as far from its median as
# any other, and _FAR times as far as the bulk; or _VAST times, whatever lies between.
_WILD_SHARE, _APART, _FAR, _VAST = 0.03, 10, 30, 1e5
_FEWEST_FOR_A_BULK = 20


def with_sound_values(data: Dataset, names: list[str], find_gaps: bool) -> tuple[Dataset, list[str]]:
    """Return the training data with `sentinels` and `offset` in the named views' `origin`, and notes.

    Wild values become gaps in these rows only: a model that meets one later should find it unfamiliar.
    """
    rows = {name: rows_to_look_at(data.views[name]) for name in names if data.views[name].present.any()}
    samples = {name: _cells(data.views[name], taken) for name, taken in rows.items()}
    found = _sentinels(samples) if find_gaps else {}
    views, notes = dict(data.views), []
    for name, values in samples.items():
        view, spoilt = views[name], False
        recorded = view.spec.origin.get("sentinels") or [[]] * values.shape[1]
        if name in found or any(recorded):
            sentinels = [
                sorted({*old, *new}) for old, new in zip(recorded, found.get(name, recorded), strict=True)
            ]
            view = replace(view, spec=view.spec.with_origin(sentinels=sentinels))
            mark = partial(without_sentinels, table=sentinel_table(sentinels))
            view, given, values = view.converted(mark), values, mark(values)
            if spoilt := (met := np.isnan(values) & ~np.isnan(given)).any():
                notes.append(
                    f'View "{name}": {listed(f"{x:g}" for x in np.unique(given[met]))} stands for no reading '
                    f"in {view.spec.columns_named(np.flatnonzero(met.any(0)))}, so it is a gap. If it is a "
                    "real value, set sentinels to false."
                )
        if find_gaps:
            targets = None if data.targets is None else data.targets[rows[name]]
            tame = partial(_within, *_sane_range(values, targets, len(rows[name])))
            given, values = values, tame(values)
            if (wild := np.isnan(values) & ~np.isnan(given)).any():
                spoilt = True
                notes.append(
                    f'View "{name}": a few wild values, such as {given[wild][0]:g}, in '
                    f"{view.spec.columns_named(np.flatnonzero(wild.any(0)))} were gaps in training. To train "
                    "on them, set sentinels to false."
                )
            if wild.any() or len(rows[name]) < view.present.sum():
                view = view.converted(tame)
        if spoilt:
            view = replace(view, present=view.present & view.rows_with(np.any))
        if (offset := _offset(values)).any():
            view = replace(view, spec=view.spec.with_origin(offset=offset.tolist()))
        views[name] = view
    return replace(data, views=views), notes


def rows_to_look_at(view: View) -> np.ndarray:
    """Return the view's present rows, or as many evenly spaced ones as are quick to judge."""
    rows, size = np.flatnonzero(view.present), int(np.prod(view.spec.shape))
    most = max(min(_FEWEST_ROWS, 8 * _CELLS_IN_A_LOOK // size + 1), _CELLS_IN_A_LOOK // size)
    # An uneven step doesn't fall in with classes that take turns.
    return rows if len(rows) <= most else rows[(np.arange(most) * (len(rows) / (most + 0.618))).astype(int)]


def _cells(view: View, rows: np.ndarray) -> np.ndarray:
    """Return these rows as (values, columns), with NaN for every gap."""
    values = view.read(rows).reshape(-1, view.spec.shape[-1])
    return np.where(np.isfinite(values), values, np.nan)


def _sentinels(samples: Mapping[str, np.ndarray]) -> dict[str, list[list[float]]]:
    """Return each column's sentinels, for the views that have any."""
    columns = {
        (name, column): values[:, column]
        for name, values in samples.items()
        for column in np.flatnonzero(_has_a_far_end(values)).tolist()
    }
    keys = {str(number): key for number, key in enumerate(columns)}
    found = {keys[n]: ends for n, ends in roles.find_sentinels({n: columns[keys[n]] for n in keys}).items()}
    # A logger writes its sentinel in any column, also one that happens to lack it here.
    counts = Counter(value for ends in found.values() for value in ends)
    common = [value for value, count in counts.items() if count > 1]
    sentinels = {}
    for name, values in samples.items() if found else ():
        own = [found.get((name, column), []) for column in range(values.shape[1])]
        suspects = [sorted({*ends, *common}) for ends in own]
        if not any(suspects):
            continue
        others = np.where(_among(values, suspects), np.nan, values)
        lows, highs = np.fmin.reduce(others).tolist(), np.fmax.reduce(others).tolist()
        chosen = [
            [x for x in ends if _lies_outside(x, low, high)]
            for ends, low, high in zip(suspects, lows, highs, strict=True)
        ]
        if any(chosen):
            sentinels[name] = chosen
    return sentinels


def _among(values: np.ndarray, suspects: list[list[float]]) -> np.ndarray:
    return np.stack([np.isin(column, ends) for column, ends in zip(values.T, suspects, strict=True)], 1)


def _lies_outside(value: float, low: float, high: float) -> bool:
    """Whether it is far from a column's range, by more than float32 blurs."""
    return max(low - value, value - high) > max(3 * (high - low), 3e-7 * abs(value)) and low < high


def _has_a_far_end(values: np.ndarray) -> np.ndarray:
    """Return which columns are worth a closer look; a view may have thousands."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    between = np.where((values > low) & (values < high), values, np.nan)
    inner_low, inner_high = np.fmin.reduce(between), np.fmax.reduce(between)
    with np.errstate(over="ignore"):
        return np.maximum(inner_low - low, high - inner_high) > 3 * (inner_high - inner_low)


def _sane_range(values: np.ndarray, targets: np.ndarray | None, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's least and greatest value that isn't wild, from cells of so many `rows`.

    A heavy tail thins out by degrees, and a sparse column is judged by its entries, so both stay.
    """
    columns, centre = np.arange(values.shape[1]), _medians(values)
    with np.errstate(over="ignore"):
        distances = np.fmax(np.abs(values - centre), 0)
    counts = np.count_nonzero(distances, axis=0)
    most = np.minimum(np.maximum(3, _WILD_SHARE * counts).astype(int), len(values) - 1)
    farthest = np.sort(distances.T)[:, : -most.max() - 2 : -1].T.astype(np.float64)
    bulk, is_sparse = farthest[most, columns], counts < _FEWEST_FOR_A_BULK
    with np.errstate(over="ignore"):
        jumps = (farthest[:-1] > np.maximum(_APART * farthest[1:], _FAR * bulk)) | (
            farthest[:-1] > _VAST * bulk
        )
        sane = farthest[(jumps * np.arange(1, len(farthest))[:, None]).max(0, initial=0), columns]
        reach = np.minimum(np.maximum(_APART * sane, _FAR * bulk), _VAST * bulk)
        reach[is_sparse] = (
            _APART * _VAST * np.maximum(bulk[~is_sparse].max(initial=1), np.abs(centre[is_sparse]))
        )
    wild = distances > reach
    if targets is not None:
        # What most rows of a class show, such as a fault's spike, is that class's mark.
        sizes = np.bincount(targets)
        for column in np.flatnonzero(wild.any(0)):
            hits = np.bincount(targets[wild[:, column].reshape(rows, -1).any(1)], minlength=len(sizes))
            if ((hits > 1) & (2 * hits > sizes)).any():
                reach[column] = np.inf
    return centre - reach, centre + reach


def _within(low: np.ndarray, high: np.ndarray, values: np.ndarray) -> np.ndarray:
    if high.min() >= values.max(initial=-np.inf) and values.min(initial=np.inf) >= low.max():
        return values
    return np.where((values >= low) & (values <= high), values, np.nan)


def _medians(values: np.ndarray) -> np.ndarray:
    """Return each column's lower median, or 0 for an empty one."""
    middle = (np.count_nonzero(values == values, axis=0) - 1) // 2
    return np.nan_to_num(np.sort(values.T)[np.arange(values.shape[1]), middle])


def _offset(values: np.ndarray) -> np.ndarray:
    """Return for each column its median, if float32 would blur it or scaling take it for constant; else 0."""
    offset = np.zeros(values.shape[1])
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    with np.errstate(over="ignore"):
        (narrow,) = np.nonzero((low < high) & (high - low < 1e-3 * np.abs(high)))
    if len(narrow):
        some = values[:, narrow]
        centre = _medians(some)
        spread = np.nanstd(some - centre, axis=0)
        is_flat = (spread > 1e-3) & (spread < 2e-6 * np.abs(centre))
        offset[narrow] = np.where(roles.needs_float64(some) | is_flat, centre, 0)
    return offset
