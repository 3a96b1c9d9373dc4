"""Finds in the training rows the values that would spoil a model: sentinels, wild ones and large offsets."""

from dataclasses import replace
from functools import partial

import numpy as np

from fusion_engine.basics.errors import listed
from fusion_engine.data import roles
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.sentinels import sentinels_in, without_sentinels

# At most this share of a column's values can be wild. They lie _APART times as far from its median as
# any other, and _FAR times as far as the bulk; or _VAST times, whatever lies between.
_WILD_SHARE, _APART, _FAR, _VAST = 0.03, 10, 30, 1e5
# A larger share can be, beyond a value that is _CHASM times as far as the next.
_STRAY_SHARE, _CHASM = 0.1, 1e3
_FEWEST_FOR_A_BULK = 20


def with_sound_values(data: Dataset, names: list[str], find_gaps: bool) -> tuple[Dataset, list[str]]:
    """Return the training data with `sentinels` and `offset` in the named views' `origin`, and notes.

    Wild values become gaps in these rows only: a model that meets one later should find it unfamiliar.
    """
    rows = {name: data.views[name].sample_rows() for name in names if data.views[name].present.any()}
    samples = {name: data.views[name].cells(taken) for name, taken in rows.items()}
    found = sentinels_in(samples) if find_gaps else {}
    views, notes = dict(data.views), []
    for name, values in samples.items():
        view, spoilt = views[name], False
        recorded = view.spec.origin.get("sentinels") or [[]] * values.shape[1]
        if name in found or any(recorded):
            sentinels = [
                sorted({*old, *new}) for old, new in zip(recorded, found.get(name, recorded), strict=True)
            ]
            view = without_sentinels(
                replace(view, spec=view.spec.with_origin(sentinels=sentinels)), sentinels
            )
            given, values = values, view.cells(rows[name])
            if spoilt := (met := np.isnan(values) & ~np.isnan(given)).any():
                notes.append(
                    f'View "{name}": {listed(f"{x:g}" for x in np.unique(given[met]))} stands for no reading '
                    f"in {view.spec.columns_named(np.flatnonzero(met.any(0)))}, so it is a gap. If it is a "
                    "real value, set sentinels to false."
                )
        if find_gaps:
            targets = None if data.targets is None else data.targets[rows[name]]
            low, high = _sane_range(values, targets, len(rows[name]))
            coded = list(view.spec.categories)
            low[coded], high[coded] = -np.inf, np.inf
            tame = partial(_within, low, high)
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


def _sane_range(values: np.ndarray, targets: np.ndarray | None, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's least and greatest value that isn't wild, from the cells of so many `rows`."""
    centre = _medians(values)
    with np.errstate(over="ignore"):
        distances = np.fmax(np.abs(values - centre), 0)
        reach = _reach(distances, centre)
        wild = (distances > reach).reshape(rows, -1, len(centre)).any(1)
        if wild.any():
            reach[_are_signal(wild, targets)] = np.inf
        return (centre - reach).astype(values.dtype), (centre + reach).astype(values.dtype)


def _reach(distances: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return for each column how far from its median a value may lie.

    A heavy tail thins out by degrees, and a sparse column is judged by its entries, so both stay.
    """
    columns, counts = np.arange(len(centre)), np.count_nonzero(distances, axis=0)
    depth = int((_WILD_SHARE + _STRAY_SHARE) * counts.max()) + 5
    farthest = np.sort(distances.T)[:, :-depth:-1].T.astype(np.float64)
    ranks = np.arange(1, len(farthest))[:, None]
    chasms = (farthest[:-1] > _CHASM * farthest[1:]) & (ranks <= _STRAY_SHARE * counts)
    most = (chasms * ranks).max(0, initial=0) + np.maximum(3, _WILD_SHARE * counts).astype(int)
    bulk = farthest[np.minimum(most, len(farthest) - 1), columns]
    jumps = farthest[:-1] > np.minimum(np.maximum(_APART * farthest[1:], _FAR * bulk), _VAST * bulk)
    sane = farthest[(jumps * ranks).max(0, initial=0), columns]
    reach = np.clip(_APART * sane, _FAR * bulk, _VAST * bulk)
    # A column with hardly any entries has only the others to go by.
    has_bulk = counts >= _FEWEST_FOR_A_BULK
    return np.where(
        has_bulk, reach, _APART * _VAST * np.maximum(bulk[has_bulk].max(initial=1), np.abs(centre))
    )


def _are_signal(wild: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """Return the columns whose far values, marked in (rows, columns), are what the sensor is there for."""
    are_usual = wild.any(1).mean() > _STRAY_SHARE
    if targets is None:
        return np.full(wild.shape[1], are_usual)
    members = targets == np.unique(targets)[:, None]
    hits, sizes = np.stack([wild[rows].sum(0) for rows in members]), members.sum(1, keepdims=True)
    # Pearson's test: events above a quiet floor come with the class, and garbage doesn't.
    expected, freedom = sizes * wild.mean(0), (len(sizes) - 1) * wild.any(0).sum()
    surprise = (np.square(hits - expected) / expected.clip(1e-9)).sum()
    is_class_mark = ((hits > 1) & (2 * hits > sizes)).any(0)
    return is_class_mark | (are_usual and surprise > freedom + 5 * (2 * freedom) ** 0.5)


def _within(low: np.ndarray, high: np.ndarray, values: np.ndarray) -> np.ndarray:
    wild = (values < low) | (values > high)
    return np.where(wild, np.nan, values) if wild.any() else values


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
