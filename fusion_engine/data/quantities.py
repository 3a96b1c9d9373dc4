"""Tells a measured quantity, given as the labels, from the numbers of many classes."""

import numpy as np

from fusion_engine.data.dataset import Dataset
from fusion_engine.data.roles import tells_order

_FEW_CLASSES = 20
_MOST_COLUMNS = 64
# The share of their spread by which neighbours differ, at most, along a quantity. Among classes it is 1.
_SMOOTH = 0.25


def is_quantity(data: Dataset) -> bool:
    """Whether the labels are measurements. Every row of `data` has one."""
    assert data.classes is not None
    assert data.targets is not None
    try:
        labels = data.classes.astype(np.float64)[data.targets]
    except (TypeError, ValueError):
        return False
    rows = np.flatnonzero(np.isfinite(labels))
    values, levels, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    if _are_sparse(values, counts):
        return True
    # Only a design gives all classes the same size, which a split then blurs a little.
    if len(values) <= _FEW_CLASSES or counts.var() < 0.5 * counts.mean():
        return False
    return _form_a_bell(counts) or _neighbours_are_alike(data.take(rows), levels)


def _are_sparse(values: np.ndarray, counts: np.ndarray) -> bool:
    """Measurements take many values, some only once. Codes of classes repeat, or leave no holes."""
    kinds, rows = len(values), counts.sum()
    if (values % 1).any():
        return bool(kinds > rows / 2 or (kinds > _FEW_CLASSES and counts.min() < 0.5 * np.median(counts) + 1))
    if kinds <= _FEW_CLASSES:
        return False
    # Each case may have been measured, or copied, several times.
    cases = counts // np.gcd.reduce(counts) if len(np.unique(counts)) > 3 else counts
    has_holes = kinds < 0.9 * np.ptp(values) and np.mean(cases == 1) > 0.1
    return bool(np.mean(counts == 1) > 0.5 or (has_holes and (rows < 10 * kinds or kinds > 100)))


def _form_a_bell(counts: np.ndarray) -> bool:
    """Whether counts change smoothly, and thin out at both ends. Classes sorted by size thin out at one."""
    roots = 2 * np.sqrt(counts)  # Chance alone gives these a variance of 1.
    has_tails = max(counts[:2].mean(), counts[-2:].mean()) < 0.1 * counts.max()
    return has_tails and _is_smooth(np.square(np.diff(roots)).mean() / 2, roots.var(), len(counts))


def _neighbours_are_alike(data: Dataset, levels: np.ndarray) -> bool:
    """Whether the views differ between distant `levels` (N,), but hardly between one and the next."""
    steps = spread = within = 0.0
    for view in (view for view in data.views.values() if view.spec.kind in ("vector", "series")):
        rows = view.sample_rows()
        _, own, counts = np.unique(levels[rows], return_inverse=True, return_counts=True)
        if not _FEW_CLASSES < len(counts) < len(rows):
            continue
        cells = view.cells(rows).reshape(len(rows), -1).astype(np.float64)
        for column in cells.T[:: cells.shape[1] // _MOST_COLUMNS + 1]:
            # In a table that is sorted by class, a row's number is as smooth as any quantity.
            if len(known := column[np.isfinite(column)]) and known.std() and not tells_order(column):
                column = np.nan_to_num((column - known.mean()) / known.std())
                means = np.bincount(own, column) / counts
                steps += float(np.mean(np.square(np.diff(means)) / (1 / counts[1:] + 1 / counts[:-1])))
                spread += float(counts @ np.square(means)) / (len(counts) - 1)
                within += np.square(column - means[own]).sum() / (len(rows) - len(counts))
    return within > 0 and _is_smooth(steps / within, spread / within, levels.max() + 1)


def _is_smooth(steps: float, spread: float, levels: int) -> bool:
    """Von Neumann's test, on variances between neighbours and between all, each 1 for mere noise."""
    return bool(steps - 1 < _SMOOTH * (spread - 1) and steps < spread * (1 - 3.5 / levels**0.5))
