"""An assessment as a table: the columns of predictions.csv and of `to_frame`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from .assessment import Assessment


class Coded(NamedTuple):
    """A column of few distinct values, which are spelt once each: `values[codes]`."""

    values: list[Any]
    codes: np.ndarray


def answer_columns(answers: Assessment) -> dict[str, np.ndarray | Coded]:
    """Return the columns (N,) by name. A single answer makes one row."""
    classes, probability = answers.classes.tolist(), np.atleast_2d(answers.probability).astype(np.float32)
    columns = {name: _plain_or_coded(column) for name, column in answers.samples.items()}
    columns["label"] = Coded(classes, probability.argmax(1))
    columns["probability"] = probability.max(1)
    for name in ("uncertainty", "conflict"):
        columns[name] = np.atleast_1d(getattr(answers, name)).astype(np.float32)
    if answers.novelty is not None:
        columns["novelty"] = np.atleast_1d(answers.novelty).astype(np.float32)
    columns["prediction_set"] = _sets(np.atleast_2d(answers.prediction_set), answers.classes)
    columns["abstain"] = np.atleast_1d(answers.abstain)
    columns |= {f"status_{name}": _plain_or_coded(status) for name, status in answers.status.items()}
    return columns | {f"probability_{label}": probability[:, k] for k, label in enumerate(classes)}


def spelt_out(column: np.ndarray | Coded) -> Any:
    return [column.values[code] for code in column.codes.tolist()] if isinstance(column, Coded) else column


def _plain_or_coded(column: Any) -> np.ndarray | Coded:
    column = np.atleast_1d(column)
    return column if column.dtype.kind in "iuf" else _coded(column)


def _coded(column: np.ndarray) -> Coded:
    codes: dict[Any, int] = {}
    numbers = np.fromiter((codes.setdefault(text, len(codes)) for text in column.tolist()), int, len(column))
    return Coded(list(codes), numbers)


def _sets(members: np.ndarray, classes: np.ndarray) -> Coded:
    packed = np.ascontiguousarray(np.packbits(members, axis=1))
    distinct, codes = _coded(packed.view(f"V{packed.shape[1]}").ravel())
    masks = (np.unpackbits(np.frombuffer(bits, np.uint8), count=len(classes)).view(bool) for bits in distinct)
    return Coded([classes[mask].tolist() for mask in masks], codes)
