"""The one order in which rows follow each other in time."""

import numpy as np


def in_time_order(sequence: np.ndarray | None, stamp_ns: np.ndarray | None, count: int) -> np.ndarray:
    """Return the numbers of `count` rows: sequence by sequence, each by its stamps and then as given."""
    return np.lexsort([np.arange(count), *(key for key in (stamp_ns, sequence) if key is not None)])
