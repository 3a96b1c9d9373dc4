"""predictions.csv: a row per sample, with every column of an `Assessment`."""

import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import numpy as np

from fusion_engine.basics.answer_columns import Coded, answer_columns, spelt_out
from fusion_engine.basics.assessment import Assessment
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.staging import room_for, staged

_CELLS_AT_ONCE = 4_000_000
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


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

    names, columns = zip(*_columns(assessment, data, rows).items(), strict=True)
    csv.writer(file, lineterminator="\n").writerow(names)
    spelt = {
        index: np.array([_cell(value) for value in column.values], object)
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
        name: spelt_out(column) if isinstance(column, Coded) else column.tolist()
        for name, column in _columns(assessment, data, rows).items()
    }
    return [dict(zip(columns, record, strict=True)) for record in zip(*columns.values(), strict=True)]


def _columns(assessment: Assessment, data: Dataset, rows: np.ndarray) -> dict[str, Any]:
    return answer_columns(replace(assessment, samples={"row": rows, **data.described}))


def _cell(value: Any) -> str | None:
    """A set is a JSON list, which no class name can make ambiguous."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return None if value is None else as_text(value)
