"""Lets a formula say where its values nearly always lie, so that an export can take a shorter way there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf

import torch
from torch import Tensor

# For all elements, or for each along the last axis.
Bound = float | Sequence[float]
Note = tuple[Tensor, Bound, Bound]
_NOTES: ContextVar[list[Note] | None] = ContextVar("usual_ranges", default=None)


def usually(values: Tensor, least: Bound = -inf, most: Bound = inf) -> Tensor:
    """Return float32 values as they are, noting their range for a whole, healthy row.

    An export derives a second graph, without the work that this range makes needless. That graph checks the
    range, and leaves any other row to the full one. So a wrong note costs time, and never changes an answer.
    """
    if torch.compiler.is_exporting() and (notes := _NOTES.get()) is not None:
        notes.append((values.clone(), least, most))
    return values


def guarded(values: Tensor, least: float | None = None, most: float | None = None) -> Tensor:
    """Return the values clamped to a range that they seldom leave."""
    return usually(values, -inf if least is None else least, inf if most is None else most).clamp(least, most)


@contextmanager
def noting() -> Iterator[list[Note]]:
    """Collect what `usually` is told while a module is traced."""
    notes: list[Note] = []
    token = _NOTES.set(notes)
    try:
        yield notes
    finally:
        _NOTES.reset(token)
