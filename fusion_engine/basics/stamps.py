"""Times as int64 nanoseconds, which keep every digit that a float would round away."""

from __future__ import annotations

from typing import Any

import numpy as np

from .errors import DataError

NS_PER_S = 1_000_000_000
_LARGEST_S = np.iinfo(np.int64).max // NS_PER_S


def to_nanoseconds(stamp: Any) -> np.ndarray:
    """Return stamps given in seconds, or as `datetime64` or `timedelta64`, as int64 nanoseconds."""
    stamps = np.asarray(stamp)
    if stamps.dtype.kind in "Mm":
        if np.isnat(stamps).any():
            raise DataError("A stamp is NaT. Give every reading its time.")
        return stamps.astype(f"{stamps.dtype.kind}8[ns]").astype(np.int64)
    if stamps.dtype.kind not in "iuf":
        found = "text" if stamps.dtype.kind in "US" else f"{stamps.dtype} values"
        raise DataError(f"Stamps are {found}. Give seconds, datetime64 or timedelta64.")
    seconds = stamps.astype(np.float64)
    if not (np.abs(seconds) < _LARGEST_S).all():
        raise DataError(
            f"Stamps must be finite seconds under {_LARGEST_S}. For another unit, pass datetime64 "
            "values, as in stamps.astype('datetime64[ns]')."
        )
    whole = np.floor(seconds)
    return whole.astype(np.int64) * NS_PER_S + np.rint((seconds - whole) * NS_PER_S).astype(np.int64)
