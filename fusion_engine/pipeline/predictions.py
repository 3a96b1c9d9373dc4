"""predictions.csv: a row per sample, with every column of an `Assessment`."""

import csv
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TextIO

import numpy as np

from fusion_engine.basics.assessment import Assessment
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.staging import room_for, staged

_CELLS_AT_ONCE = 4_000_000
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


class Coded(NamedTuple):
    """A column of few distinct values, which are spelt once each: `texts[codes]`."""

    texts: list[Any]
    codes: np.ndarray


def as_text(value: object) -> str:
    """Return a CSV cell that no spreadsheet runs as a formula: such text gets an apostrophe first."""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def save_predictions(path: Path, assessment: Assessment, data: Dataset, rows: np.ndarray) -> None:
    """Write a CSV file, whole or not at all."""
    with (
        staged(path.parent) as scratch,
        (scratch / path.name).open("w", encoding="utf-8", newline="") as file,
    ):
        write_predictions(file, assessment, data, rows)


def write_predictions(file: TextIO, assessment: Assessment, data: Dataset, rows: np.ndarray) -> None:
    """Write CSV to a file opened with `newline=""`. `rows` numbers the samples in their data set."""
    import duckdb

    names, columns = zip(*_columns(assessment, data, rows), strict=True)
    csv.writer(file, lineterminator="\n").writerow(names)
    spelt = {
        index: np.array([text if text is None else as_text(text) for text in column.texts], object)
        for index, column in enumerate(columns)
        if isinstance(column, Coded)
    }
    step = _CELLS_AT_ONCE // len(columns) + 1
    with TemporaryDirectory() as scratch, duckdb.connect() as database:
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            table = {
                f"c{index}": spelt[index][column.codes[part]] if index in spelt else column[part].copy()
                for index, column in enumerate(columns)
            }
            database.register("answers", table)
            with room_for(Path(scratch).parent):
                database.table("answers").write_csv(f"{scratch}/part.csv", header=False)
            with Path(scratch, "part.csv").open(encoding="utf-8", newline="") as written:
                shutil.copyfileobj(written, file)


def prediction_records(assessment: Assessment, data: Dataset, rows: np.ndarray) -> list[dict[str, Any]]:
    """Return the rows of the CSV as JSON values, with text unchanged and sets as lists."""
    columns = {
        name: [column.texts[code] for code in column.codes] if isinstance(column, Coded) else column.tolist()
        for name, column in _columns(assessment, data, rows)
    }
    columns["prediction_set"] = list(map(json.loads, columns["prediction_set"]))
    return [dict(zip(columns, record, strict=True)) for record in zip(*columns.values(), strict=True)]


def _columns(assessment: Assessment, data: Dataset, rows: np.ndarray) -> Iterator[tuple[str, Any]]:
    classes, probability = assessment.classes.tolist(), assessment.probability.astype(np.float32, copy=False)
    yield "row", rows
    known = {"id": data.ids, "sequence": data.sequence, "stamp_ns": data.stamp_ns, "group": data.group}
    for name, column in known.items():
        if column is not None:
            yield name, column if column.dtype.kind in "iuf" else _coded(column)
    if data.classes is not None and data.targets is not None:
        yield "true_label", Coded([*data.classes.tolist(), None], data.targets)
    yield "label", Coded(classes, probability.argmax(1))
    yield "probability", probability.max(1)
    yield "uncertainty", assessment.uncertainty.astype(np.float32)
    yield "conflict", assessment.conflict.astype(np.float32)
    yield "prediction_set", _sets(assessment.prediction_set, assessment.classes)
    yield "abstain", assessment.abstain
    for name, status in assessment.status.items():
        yield f"status_{name}", _coded(status)
    for index, label in enumerate(classes):
        yield f"probability_{label}", probability[:, index]


def _coded(column: np.ndarray) -> Coded:
    codes: dict[Any, int] = {}
    numbers = np.fromiter((codes.setdefault(text, len(codes)) for text in column.tolist()), int, len(column))
    return Coded(list(codes), numbers)


def _sets(members: np.ndarray, classes: np.ndarray) -> Coded:
    """Return each set as a JSON list, which no class name can make ambiguous."""
    packed = np.ascontiguousarray(np.packbits(members, axis=1))
    distinct, codes = _coded(packed.view(f"V{packed.shape[1]}").ravel())
    masks = (np.unpackbits(np.frombuffer(bits, np.uint8), count=len(classes)).view(bool) for bits in distinct)
    return Coded([json.dumps(classes[mask].tolist(), ensure_ascii=False) for mask in masks], codes)
