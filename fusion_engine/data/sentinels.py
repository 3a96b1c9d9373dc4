"""Finds in whole views the values that a logger wrote for "no reading", and turns them into gaps."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np

from fusion_engine.data import roles
from fusion_engine.data.views import View


def sentinels_in(samples: Mapping[str, np.ndarray]) -> dict[str, list[list[float]]]:
    """Return each column's sentinels, for those views' (values, columns) that have any."""
    columns = {
        (name, column): values[:, column]
        for name, values in samples.items()
        for column in np.flatnonzero(has_a_far_end(values)).tolist()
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


def without_sentinels(view: View, sentinels: list[list[float]]) -> View:
    """Return the view with NaN wherever a cell equals, as float32, one of its column's sentinels."""
    if not (most := max(map(len, sentinels), default=0)):
        return view
    with np.errstate(over="ignore"):
        table = np.array([[*values, *[np.nan] * (most - len(values))] for values in sentinels], np.float32)
    return view.converted(partial(_as_gaps, table.T))


def _as_gaps(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    for sentinels in table:
        values = np.where(narrow == sentinels, np.nan, values)
    return values


def _among(values: np.ndarray, suspects: list[list[float]]) -> np.ndarray:
    return np.stack([np.isin(column, ends) for column, ends in zip(values.T, suspects, strict=True)], 1)


def _lies_outside(value: float, low: float, high: float) -> bool:
    """Whether it is far from a column's range, by more than float32 blurs; or the column has no other."""
    is_far = max(low - value, value - high) > max(3 * (high - low), 3e-7 * abs(value))
    return np.isnan(low) or (is_far and low < high)


def has_a_far_end(values: np.ndarray) -> np.ndarray:
    """Return which columns are worth a closer look; a view may have thousands."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    between = np.where((values > low) & (values < high), values, np.nan)
    inner_low, inner_high = np.fmin.reduce(between), np.fmax.reduce(between)
    with np.errstate(over="ignore"):
        return np.maximum(inner_low - low, high - inner_high) > 3 * (inner_high - inner_low)
