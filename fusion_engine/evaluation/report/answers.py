"""A model's answers beside the truth, as the sections of a report need them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from fusion_engine.basics.assessment import Assessment
from fusion_engine.data.dataset import UNLABELLED, Dataset
from fusion_engine.evaluation.metrics import align_targets, label_text


@dataclass(frozen=True)
class Answers:
    """N rows, which `rows` numbers in their whole data set.

    truth, predicted: (N,) indices into `names`; the truth may be UNLABELLED.
    """

    data: Dataset
    assessment: Assessment
    names: list[str]
    truth: np.ndarray
    predicted: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, data: Dataset, assessment: Assessment, rows: np.ndarray | None = None) -> Self:
        classes = assessment.classes
        truth, unseen = align_targets(classes, data)
        names = [label_text(label) for label in [*classes.tolist(), *unseen]]
        predicted = assessment.probability.argmax(1)
        return cls(data, assessment, names, truth, predicted, np.arange(len(data)) if rows is None else rows)

    def row_name(self, row: int) -> str:
        return f"Row {self.rows[row]}" if self.data.ids is None else str(self.data.ids[row])

    @property
    def has_novelty(self) -> bool:
        return bool(np.any(self.assessment.novelty))

    @property
    def labelled(self) -> np.ndarray:
        return self.truth != UNLABELLED

    @property
    def wrong(self) -> np.ndarray:
        return self.labelled & (self.truth != self.predicted)
