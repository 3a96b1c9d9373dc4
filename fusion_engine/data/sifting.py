"""Tests many columns as one array, since a call of NumPy for each would cost more than its values do."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, TypeVar

import numpy as np

Name = TypeVar("Name")
_CELLS_AT_ONCE = 1 << 16


def sifted(
    columns: Mapping[Name, np.ndarray], test: Callable[[np.ndarray], Any], rows: Any = slice(None)
) -> list[Name]:
    """Return those of some equally long columns of numbers whose `rows` pass. test: (C, N) to (C,)."""
    all_values, passed = list(columns.values()), []
    step = _CELLS_AT_ONCE // (len(all_values[0][rows]) + 1) + 1 if all_values else 1
    for start in range(0, len(all_values), step):
        with np.errstate(invalid="ignore", over="ignore"):
            passed += test(np.array([v[rows] for v in all_values[start : start + step]], np.float64)).tolist()
    return list(compress(columns, passed))


def are_whole(table: np.ndarray) -> np.ndarray:
    """Return for each column of (C, N) whether it has no fraction. A gap has none."""
    return ~(np.abs(np.modf(table)[0]) > 0).any(axis=1)


def rises_and_falls(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how often each column of (C, N) steps up and down, across its gaps."""
    if (is_gap := ~np.isfinite(table)).any():
        table = np.take_along_axis(np.where(is_gap, np.nan, table), is_gap.argsort(axis=1, stable=True), 1)
    later, earlier = table[:, 1:], table[:, :-1]
    return np.count_nonzero(later > earlier, axis=1), np.count_nonzero(later < earlier, axis=1)


def distinct_counts(table: np.ndarray) -> np.ndarray:
    """Return how many different values each column of (C, N) has. All its NaN are one."""
    ordered = np.sort(table, axis=1)
    return 1 + np.count_nonzero((ordered[:, 1:] != ordered[:, :-1]) & ~np.isnan(ordered[:, :-1]), axis=1)
