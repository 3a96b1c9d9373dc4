"""Which samples an import with a limit keeps: some from everywhere, so that sorted data keeps its classes."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from fusion_engine.data.plan import Part


def spread(count: int, total: int, seed: int = 0) -> np.ndarray:
    """Return one number from each of `count` equal stretches of `range(total)`.

    Each is drawn at random, since even steps could meet only one of several classes that take turns.
    """
    edges = np.arange(count + 1) * total // max(count, 1)
    return np.random.default_rng(seed).integers(edges[:-1], edges[1:])


def running_quotas(parts: Sequence[Part], limit: int) -> list[int]:
    """Return how many samples the store should hold after each part."""
    ends = list(accumulate(max(int(part.rows), 1) for part in parts))
    if not ends or ends[-1] <= limit:
        return [end * limit // ends[-1] for end in ends]
    return np.searchsorted(spread(limit, ends[-1]), ends).tolist()
