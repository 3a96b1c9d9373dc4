"""Rows as tensors on a device: held there if they are few, otherwise streamed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import prod

import numpy as np
import torch
from torch import Tensor

from fusion_engine.data.views import View

RESIDENT_BYTES = 256 << 20
# A stream shuffles within a buffer, filled with short runs of rows from all over the data.
_BUFFER_BYTES = 32 << 20
_RUN_BYTES = 128 << 10
_AHEAD, _AHEAD_IF_REMOTE = 2, 6
_SAMPLE_ROWS, _SAMPLE_BYTES = 8192, 64 << 20


@dataclass(frozen=True)
class Batch:
    """inputs: for each view (B, ...), zero where missing. present: (V, B), 1 or 0. rows: (B,) numbers."""

    inputs: list[Tensor]
    present: Tensor
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor | slice) -> Batch:
        # index_select copies whole rows, and is several times quicker than indexing with a tensor.
        inputs = [x[index] if isinstance(index, slice) else x.index_select(0, index) for x in self.inputs]
        return Batch(inputs, self.present[:, index], self.rows[index])

    def split(self, size: int) -> Iterator[Batch]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def tensors(self) -> list[Tensor]:
        return [*self.inputs, self.present, self.rows]


class Batches:
    """The rows of some views. `prepare` is applied to inputs as they are loaded."""

    def __init__(
        self,
        views: Sequence[View],
        device: torch.device,
        prepare: Callable[[list[Tensor]], list[Tensor]] = list,
    ) -> None:
        self.views, self.device, self.prepare = views, device, prepare
        self.row_bytes = bytes_per_row(views)

    def __len__(self) -> int:
        return len(self.views[0])

    def load(self, rows: np.ndarray) -> Batch:
        return self._placed(self._read(rows))

    def in_order(self, size: int, rows: np.ndarray | None = None) -> Iterator[Batch]:
        """Yield every row, or those given, once."""
        rows = np.arange(len(self)) if rows is None else rows
        for buffer in self._streamed(rows, size):
            yield from buffer.split(size)

    def again(self, size: int) -> Iterator[Batch]:
        """Yield every row, for a caller that will come back for them."""
        return self._resident.split(size) if self._fits() else self.in_order(size)

    def shuffled(self, size: int, steps: int, seed: int, shard: tuple[int, int] = (0, 1)) -> Iterator[Batch]:
        """Yield `steps` full batches from shard (index, count) of one random order."""
        random = np.random.default_rng(seed)
        resident = self._fits()
        run = 1 if resident else max(1, _RUN_BYTES // self.row_bytes)
        rows = (random.permutation(-(-len(self) // run))[:, None] * run + np.arange(run)).ravel()
        rows = np.resize(rows[rows < len(self)], (shard[1], steps * size))[shard[0]]
        if resident:
            yield from (self._resident[batch] for batch in torch.from_numpy(rows).to(self.device).split(size))
            return
        for buffer in self._streamed(rows, size):
            if run == 1:
                yield from buffer.split(size)
            else:
                yield from (
                    buffer[batch] for batch in torch.randperm(len(buffer), device=self.device).split(size)
                )

    def _fits(self) -> bool:
        return 0 < len(self) * self.row_bytes <= RESIDENT_BYTES

    @cached_property
    def _resident(self) -> Batch:
        return self.load(np.arange(len(self)))

    def _streamed(self, rows: np.ndarray, size: int) -> Iterator[Batch]:
        """Yield buffers of whole batches, reading the next few while one is in use."""
        length = size * max(1, _BUFFER_BYTES // (self.row_bytes * size))
        pieces = [rows[start : start + length] for start in range(0, len(rows), length)]
        if len(pieces) < 2:
            yield from map(self.load, pieces)
            return
        most = _AHEAD_IF_REMOTE if any(view.is_remote for view in self.views) else _AHEAD
        with ThreadPoolExecutor(most) as readers:
            reads = (readers.submit(self._read, piece) for piece in pieces)
            ahead: list[Future[list[Tensor]]] = []
            for index in range(len(pieces)):
                # The lead grows by degrees, so that the first buffer needn't wait behind the rest.
                ahead += islice(reads, 1 + min(1 + index, most) - len(ahead))
                yield self._placed(ahead.pop(0).result())

    def _read(self, rows: np.ndarray) -> list[Tensor]:
        present = np.stack([view.present[rows] for view in self.views]).astype(np.float32)
        tensors = [torch.from_numpy(a) for a in (*(view.read(rows) for view in self.views), present, rows)]
        return [tensor.pin_memory() for tensor in tensors] if self.device.type == "cuda" else tensors

    def _placed(self, tensors: list[Tensor]) -> Batch:
        *inputs, present, rows = (tensor.to(self.device, non_blocking=True) for tensor in tensors)
        inputs = [x if x.dtype == torch.uint8 and x.ndim > 2 else x.float() for x in inputs]
        return Batch(self.prepare(inputs), present, rows)


def bytes_per_row(views: Sequence[View]) -> int:
    """Return the size of one sample in a batch."""
    return sum(prod(view.spec.shape) * (1 if view.spec.traits.dtype == "uint8" else 4) for view in views)


def sample_rows(views: Sequence[View], rows: np.ndarray, seed: int) -> np.ndarray:
    """Return `rows`, or as many random ones as estimate statistics well and fit in memory."""
    most = max(64, min(_SAMPLE_ROWS, _SAMPLE_BYTES // bytes_per_row(views)))
    return rows if len(rows) <= most else np.sort(np.random.default_rng(seed).choice(rows, most, False))


def batch_size_for(views: Sequence[View], most: int = 2048) -> int:
    """Return how many rows to evaluate at once."""
    is_heavy = any(view.spec.traits.is_heavy for view in views)
    return min(most, 32 if is_heavy else max(32, (8 << 20) // bytes_per_row(views)))
