"""The engine's answer."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from .answer_columns import answer_columns, spelt_out
from .errors import FusionError

# Models give a view's status as an index into this; only the live runtime gives "stale".
STATUSES = ("ok", "missing", "unfamiliar", "outvoted", "stale", "stuck")


@dataclass(frozen=True, repr=False)
class Assessment:
    """The answers for N samples. `result[3]` is one answer, without the N axis, as is a live `Estimate`.

    label: (N,) the most probable class.
    probability: (N, K), columns in the order of `classes`.
    uncertainty: (N,) from 0, sure, to 1, no better than a blind guess.
    conflict: (N,) from 0, the usable views agree, to 1, two sure views contradict each other.
    abstain: (N,) true where the label should not be acted on.
    prediction_set: (N, K) true for the classes that can't be ruled out at the model's coverage.
    status: view name to (N,) text, one of `STATUSES`.
    novelty: (N,) from 0 to 1, the share of held-out known samples that look more ordinary than this one.
    evidence: view name to (N, K) its own evidence, before it is trusted or weighed; 0 where it has no say.
    unfiltered: (N, K) the probabilities before the filter, if one ran.
    samples: what the data says of each sample (N,), such as its `row`, `sequence` and `true_label`.
    """

    label: Any
    probability: np.ndarray
    uncertainty: Any
    conflict: Any
    abstain: Any
    prediction_set: np.ndarray
    status: dict[str, Any]
    classes: np.ndarray
    novelty: Any = field(default=None, kw_only=True)
    evidence: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)
    unfiltered: np.ndarray | None = field(default=None, kw_only=True)
    samples: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    def __len__(self) -> int:
        if self.probability.ndim == 1:
            raise TypeError("This is the answer for one sample, so it has no length and no rows.")
        return len(self.probability)

    def __bool__(self) -> bool:
        return self.probability.size > 0

    def __getitem__(self, index: Any) -> Assessment:
        """Return the answers for a row number, a slice, a mask or a list of row numbers."""
        len(self)
        rows = index if isinstance(index, slice) else np.asarray(index, None if np.size(index) else int)

        def taken(column: Any) -> Any:
            if isinstance(column, dict):
                return {name: values[rows] for name, values in column.items()}
            return None if column is None else column[rows]

        by_row = (column.name for column in fields(self) if column.name != "classes")
        return replace(self, **{name: taken(getattr(self, name)) for name in by_row})

    def __repr__(self) -> str:
        if self.probability.ndim == 1:
            facts = [
                str(self.label),
                f"uncertainty {self.uncertainty:.2f}",
                *["abstains"] * bool(self.abstain),
            ]
            facts += [f"{view} {status}" for view, status in self.status.items() if status != "ok"]
        else:
            facts = [f"{len(self):,} samples", f"{len(self.classes)} classes", f"{len(self.status)} views"]
            facts.append(f"{np.count_nonzero(self.abstain):,} abstained")
        return f"<{type(self).__name__}: {', '.join(facts)}>"

    def to_frame(self) -> Any:
        """Return the columns of `predictions.csv` as a pandas frame, with each set as a list of classes."""
        try:
            import pandas
        except ImportError as error:
            raise FusionError("to_frame needs pandas. Run: pip install pandas") from error
        return pandas.DataFrame({name: spelt_out(column) for name, column in answer_columns(self).items()})

    @property
    def filtered(self) -> bool:
        """Whether a filter ran."""
        return self.unfiltered is not None

    @property
    def fused(self) -> np.ndarray:
        """The probabilities (N, K) before any filter."""
        return self.probability if self.unfiltered is None else self.unfiltered

    @property
    def view_targets(self) -> dict[str, np.ndarray]:
        """View name to (N,) the number of the class that it alone would choose; -1 where it has no say."""
        return {name: np.where(x.any(-1), x.argmax(-1), -1) for name, x in self.evidence.items()}

    @property
    def assessment(self) -> Assessment:
        """Itself, so that `examine(views).assessment` is `assess(views)`."""
        return self


@dataclass(frozen=True, repr=False)
class Estimate(Assessment):
    """One live answer, and how old it is.

    stamp_ns: the time of the row that it rests on, by the clock of the estimates. None before the first.
    age_s: how long before the time asked for that was. Infinite before the first row.
    """

    stamp_ns: int | None
    age_s: float
