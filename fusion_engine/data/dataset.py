"""Several views of the same samples, with what is known about each sample."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fusion_engine.data.views import View

# The values of `Dataset.split`.
UNASSIGNED, TRAIN, VALIDATION, TEST = -1, 0, 1, 2
UNLABELLED = -1
COLUMNS = ("targets", "sequence", "stamp_ns", "group", "split", "ids")


@dataclass(frozen=True, eq=False)
class Dataset:
    """N samples. An opened store and arrays in memory are both this; every column is (N,) or None.

    classes: (K,) the labels as the user gave them. targets: index into `classes`, or UNLABELLED.
    sequence: which recording a row is from. group: rows that no split may part, such as a person.
    Both hold numbers or text. split: the data's own split. ids: text that leads to the source file.
    info: JSON facts about the import: `generated` (bool), `notes` and `skipped` (lists of text).
    """

    views: dict[str, View]
    classes: np.ndarray | None = None
    targets: np.ndarray | None = None
    sequence: np.ndarray | None = None
    stamp_ns: np.ndarray | None = None
    group: np.ndarray | None = None
    split: np.ndarray | None = None
    ids: np.ndarray | None = None
    info: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.views.values())))

    @property
    def labels(self) -> np.ndarray | None:
        """Each row's label as the user gave it; None for a row, or data, without one."""
        if self.classes is None or self.targets is None:
            return None
        if (self.targets == UNLABELLED).any():
            return np.array([*self.classes.tolist(), None], dtype=object)[self.targets]
        return self.classes[self.targets]

    @property
    def described(self) -> dict[str, np.ndarray]:
        """What is known about each sample, under the names that a table of answers gives it."""
        known = {"id": self.ids, "sequence": self.sequence, "stamp_ns": self.stamp_ns, "group": self.group}
        return {name: x for name, x in (known | {"true_label": self.labels}).items() if x is not None}

    @property
    def present(self) -> np.ndarray:
        """(V, N): true where a view has a reading."""
        return np.stack([view.present for view in self.views.values()])

    def take(self, rows: np.ndarray) -> Dataset:
        """Return the samples with these row numbers, without reading them."""
        columns: dict[str, Any] = {
            name: column[rows] for name in COLUMNS if (column := getattr(self, name)) is not None
        }
        return replace(self, views={name: view.take(rows) for name, view in self.views.items()}, **columns)
