"""Running sums that forget, for any number of rows at once."""

from __future__ import annotations

import numpy as np

_FORGOTTEN = 1e-7


def faded(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return m, like `values` (N, ...), where m[i] = kept[i] * m[i - 1] + values[i].

    kept: (N, ...), and 0 where a sequence starts. Each pass doubles the rows that a sum has taken in.
    """
    sums, kept, reach = values.copy(), kept.astype(values.dtype), 1
    while kept[reach:].max(initial=0) > _FORGOTTEN:
        sums[reach:] += kept[reach:] * sums[:-reach]
        kept[reach:] *= kept[:-reach]
        reach *= 2
    return sums
