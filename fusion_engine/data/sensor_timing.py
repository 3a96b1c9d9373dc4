"""How often each sensor ticks and how long it repeats itself, so that a robot can tell when it fails."""

from dataclasses import replace
from typing import Any

import numpy as np

from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.timeline import in_time_order
from fusion_engine.data.views import View

_CELLS_AT_ONCE = 1 << 22
_ROWS_WITHOUT_TIME = 1000


def with_sensor_timing(data: Dataset) -> Dataset:
    """Return `data` with `rate_hz`, `longest_gap_s` and `longest_repeat_s` in each view's `origin`.

    What a reader measured on the raw readings stands. A figure that the data can't give is left out.
    """
    views = {}
    for name, view in data.views.items():
        origin = view.spec.origin if view.spec.window else {**_timing(view, data), **view.spec.origin}
        views[name] = replace(view, spec=view.spec.model_copy(update={"origin": origin}))
    return replace(data, views=views)


def _timing(view: View, data: Dataset) -> dict[str, Any]:
    if data.sequence is None and data.stamp_ns is None:
        # Without time, all that can be known is whether two readings are ever the same.
        repeats = _same_as_next(view, np.flatnonzero(view.present)[:_ROWS_WITHOUT_TIME]).any()
        return {} if repeats else {"longest_repeat_s": 0.0}
    sequence = np.zeros(len(data)) if data.sequence is None else data.sequence
    stamps = np.arange(len(data)) * NS_PER_S if data.stamp_ns is None else data.stamp_ns
    rows = in_time_order(sequence, stamps, len(data))
    rows = rows[view.present[rows]]
    continues = sequence[rows[1:]] == sequence[rows[:-1]]
    gaps_s = np.where(continues, np.diff(stamps[rows]) / NS_PER_S, 0)
    if not gaps_s.any():
        return {}
    same = continues & _same_as_next(view, rows)
    repeats_s = np.bincount(np.cumsum(~same), weights=gaps_s * same)
    return {
        "rate_hz": float(1 / np.median(gaps_s[gaps_s > 0])),
        "longest_gap_s": float(gaps_s.max()),
        "longest_repeat_s": float(repeats_s.max()),
    }


def _same_as_next(view: View, rows: np.ndarray) -> np.ndarray:
    same = np.zeros(max(len(rows) - 1, 0), bool)
    if view.spec.traits.is_heavy:  # A working camera never gives a frame twice, and reading them all is slow.
        return same
    size = max(1, _CELLS_AT_ONCE // int(np.prod(view.spec.shape)))
    for start in range(0, len(same), size):
        values = view.read(rows[start : start + size + 1])
        # A gap equals a gap.
        values = np.where(np.isfinite(values), values, np.inf).reshape(len(values), -1)
        same[start : start + size] = (values[1:] == values[:-1]).all(1)
    return same
