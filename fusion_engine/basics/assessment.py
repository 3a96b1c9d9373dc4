"""The engine's answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

# Models give a view's status as an index into this; only the live runtime gives "stale".
STATUSES = ("ok", "missing", "unfamiliar", "outvoted", "stale")


@dataclass(frozen=True)
class Assessment:
    """The answers for N samples. The live runtime gives one `Estimate`, without the N axis.

    label: (N,) the most probable class.
    probability: (N, K), columns in the order of `classes`.
    uncertainty: (N,) from 0, sure, to 1, no better than a blind guess.
    conflict: (N,) from 0, the usable views agree, to 1, two sure views contradict each other.
    abstain: (N,) true where the label should not be acted on.
    prediction_set: (N, K) true for the classes that can't be ruled out at the model's coverage.
    status: view name to (N,) text, one of `STATUSES`.
    """

    label: Any
    probability: np.ndarray
    uncertainty: Any
    conflict: Any
    abstain: Any
    prediction_set: np.ndarray
    status: dict[str, Any]
    classes: np.ndarray


@dataclass(frozen=True)
class Estimate(Assessment):
    """One live answer, and how old it is.

    stamp_ns: the time of the row that it rests on, by the clock of the estimates. None before the first.
    age_s: how long before the time asked for that was. Infinite before the first row.
    """

    stamp_ns: int | None
    age_s: float
