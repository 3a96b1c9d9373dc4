"""Which views a model's answers did without, often enough to tell the user."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .assessment import STATUSES

_LEAST_SHARE = 0.1


class LeftOut(NamedTuple):
    """A view that had no say in this share of the answers, and its commonest status there."""

    status: str
    share: float


def status_shares(status: np.ndarray) -> dict[str, float]:
    """Return the share of rows in each status that a batch can give."""
    return {name: float(np.mean(status == name)) for name in STATUSES if name != "stale"}


def left_out(statuses: Mapping[str, Mapping[str, float]], least: float = 0) -> dict[str, LeftOut]:
    """Return the views that were out of a tenth of the rows and of `least`, from their `status_shares`."""
    return {
        view: LeftOut(max(filter("ok".__ne__, shares), key=shares.__getitem__), 1 - shares["ok"])
        for view, shares in statuses.items()
        if round(1 - shares["ok"] - max(least, _LEAST_SHARE), 12) >= 0
    }
