"""Labels for some rows of a data set, from a CSV file with the columns `row` and `label`."""

import csv
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.data.arrays import encode_labels
from fusion_engine.data.copies.hashing import plain_floats
from fusion_engine.data.dataset import Dataset
from fusion_engine.pipeline.predictions import as_text

CHECKSUM = "checksum"


def checksum(data: Dataset, row: int) -> str:
    """Return a code for a row's readings. Its first letter keeps a spreadsheet from reading a number."""
    views = (data.views[name] for name in sorted(data.views) if data.views[name].present[row])
    return (
        f"r{zlib.crc32(b''.join(plain_floats(view.read(np.array([row]))).tobytes() for view in views)):08x}"
    )


def with_labels_from(file: Path, data: Dataset, monitored: Dataset) -> Dataset:
    """Return `data` with the file's labels in place of its own. A blank label is none.

    monitored: the same rows with only the model's views, which any checksums are of.
    """
    labels = np.full(len(data), None, object)
    for number, line in _lines(file):
        row, label = ((line[key] or "").strip() for key in ("row", "label"))
        if not label:
            continue
        if not (row.isascii() and row.isdigit() and int(row) < len(data)):
            raise DataError(
                f'{file}, line {number}: "{row}" is no row of the data, which has 0 to {len(data) - 1}.'
            )
        if (given := (line.get(CHECKSUM) or "").strip()) and given != checksum(monitored, int(row)):
            raise DataError(
                f"{file}, line {number}: row {row} of this data has other readings than the monitor listed. "
                f'Give the data and options that monitor had or, if the row is right, blank its "{CHECKSUM}".'
            )
        # The engine's own files put an apostrophe before what a spreadsheet would run.
        label = label[1:] if as_text(label[1:]) == label else label
        if labels[int(row)] not in (None, label):
            raise DataError(f"{file}, line {number}: row {row} has another label above. Keep one.")
        labels[int(row)] = label
    if not labels.any():
        raise DataError(f'{file} has no labels. Fill in its column "label".')
    classes, targets = encode_labels(labels)
    return replace(data, classes=classes, targets=targets, split=None)


def _lines(file: Path) -> list[tuple[int, dict[str, str]]]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            # A spreadsheet parts cells by semicolons where numbers have a decimal comma.
            lines = csv.DictReader(text, delimiter=max(",;\t", key=text.readline().count))
            text.seek(0)
            if not {"row", "label"} <= set(lines.fieldnames or ()):
                raise DataError(f'{file} needs a header with the columns "row" and "label".')
            return [(lines.line_num, line) for line in lines]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"{file} can't be read: {error}. Save it as CSV in UTF-8.") from error
