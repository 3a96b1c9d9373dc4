"""The labelled rows that a learner is fitted on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components.job import Job
from fusion_engine.data.batches import RESIDENT_BYTES, Batches, bytes_per_row
from fusion_engine.data.views import View


class Fold(NamedTuple):
    """The row numbers to train on, and those to be tested on. Rows that lie too near those are in neither."""

    training: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True)
class Sample:
    """N examples in memory, on the device.

    vectors: for each view (N, D), without gaps. present: (V, N), false where a vector means nothing.
    targets: (N,) class numbers. weights: (N,) how much each row counts, 1 for an ordinary one.
    groups: (N,) or None; rows of one group say much the same. rows: (N,) their numbers among the examples.
    """

    vectors: list[Tensor]
    present: Tensor
    targets: Tensor
    weights: Tensor
    groups: Tensor | None
    rows: np.ndarray


@dataclass(frozen=True)
class Examples:
    """Rows that are read only when asked for, since there may be more of them than memory holds.

    targets, weights, groups: (N,), as in `Sample`. fill: gives some rows of the numbered view without gaps.
    """

    views: Sequence[View]
    targets: np.ndarray
    job: Job
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    fill: Callable[[int, Tensor], Tensor] = lambda _, rows: rows

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray) -> Examples:
        """Return the examples with these numbers, without reading them."""
        weights, groups = (None if column is None else column[rows] for column in (self.weights, self.groups))
        views = [view.take(rows) for view in self.views]
        return replace(self, views=views, targets=self.targets[rows], weights=weights, groups=groups)

    def batches(self, prepare: Callable[[list[Tensor]], list[Tensor]] = list) -> Batches:
        """Return a stream of all rows, without gaps, that pass through `prepare` as they are loaded."""
        return Batches(self.views, self.job.device, lambda x: prepare([*starmap(self.fill, enumerate(x))]))

    def sample(self, most: int) -> Sample:
        """Return all rows or, past `most` of them or 256 MB, a random choice that holds every class."""
        most = min(most, max(64, RESIDENT_BYTES // bytes_per_row(self.views)))
        rows = np.arange(len(self)) if len(self) <= most else _spread(self.targets, most)
        batch = self.batches().load(rows)

        def column(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values[rows]).to(self.job.device)

        weights = torch.ones_like(batch.present[0]) if self.weights is None else column(self.weights).float()
        groups = None if self.groups is None else column(self.groups)
        return Sample(batch.inputs, batch.present > 0, column(self.targets).long(), weights, groups, rows)


def _spread(targets: np.ndarray, count: int) -> np.ndarray:
    """Return `count` random rows in order, with each class in proportion, and at least once."""
    order = torch.randperm(len(targets)).numpy()
    order = order[np.argsort(targets[order], kind="stable")]
    sizes = np.bincount(targets)
    place = (np.arange(len(order)) - (sizes.cumsum() - sizes)[targets[order]]) / sizes[targets[order]]
    return np.sort(order[np.argsort(place, kind="stable")[:count]])
