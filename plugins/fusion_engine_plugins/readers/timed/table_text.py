"""Turns a text file, or a sheet of a workbook, into text with one kind of line end."""

import bz2
import csv
import glob
import gzip
import io
import lzma
import re
import zlib
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import DataError

MOST_BYTES = 4 * 10**9
_BYTES_IN_A_LOOK, _ROWS_IN_A_LOOK = 1 << 16, 20
# Sheet "Walk" of book.xlsx goes by the path book.xlsx/Walk.sheet, so a workbook is laid out like a folder.
SHEET = ".sheet"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
# Files with these endings are as often prose.
PLAIN = (".txt", ".dat", ".data", ".log")
TABLES = (".csv", ".tsv", SHEET, *PARQUET, *WORKBOOKS, *PLAIN)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def unpacked_name(name: str) -> str:
    """Return a file's name or path without the ending of its compression."""
    return re.sub(r"\.(gz|bz2|xz|zstd)$", "", name, flags=re.IGNORECASE)


def ending(path: Path) -> str:
    return Path(unpacked_name(path.name)).suffix.lower()


def on_disk(path: Path) -> Path:
    """Return the file that holds a table."""
    return path.parent if path.suffix == SHEET else path


def sheets_of(path: Path) -> list[Path]:
    """Return the paths of a workbook's sheets that aren't empty, if there are several; else the path."""
    if ending(path) not in WORKBOOKS:
        return [path]
    try:
        names = list(_sheets(path))
    except DataError:
        return [path]  # Reading it raises the error again, where it can be skipped.
    return [path / f"{name}{SHEET}" for name in names] if len(names) > 1 else [path]


def read_text(path: Path, encoding: str | None, most_bytes: int | None = None) -> str:
    """Return the text, or the whole lines in its first `most_bytes`."""
    from bs4 import UnicodeDammit

    if ending(path) in (SHEET, *WORKBOOKS):
        return _sheet_as_csv(path)
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            pieces = iter(lambda: file.read(1 << 24), b"")
            content = file.read(most_bytes) if most_bytes else _limited(pieces, path)
        if encoding or not content:
            text = content.decode(encoding or "utf-8", "replace" if most_bytes else "strict")
        else:
            text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path} can't be read or unpacked: {error}. Copy it again.") from error
    except UnicodeError as error:
        raise DataError(f"{path} is not {encoding} text. Set another encoding, or none.") from error
    # A logger that loses power leaves zero bytes at the end, and DOS leaves its own mark.
    text = text.removeprefix("\ufeff").rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text or (content.endswith(b"\0") and not text):
        raise DataError(f"{path} is not text: it holds zero bytes. Save it as CSV, or set encoding.")
    return text.rpartition("\n")[0] if len(content) == most_bytes else text


def first_text(path: Path) -> str:
    """Return the start of any table as text, for a quick look."""
    if ending(path) not in PARQUET:
        return read_text(path, None, _BYTES_IN_A_LOOK)
    import duckdb

    try:
        with duckdb.connect() as database:
            return str(database.read_parquet(glob.escape(str(path))).limit(_ROWS_IN_A_LOOK).fetchnumpy())
    except duckdb.Error as error:
        raise DataError(f"{path} can't be read as a table: {error}") from error


def _limited(pieces: Any, path: Path) -> bytes:
    content, size = io.BytesIO(), path.stat().st_size
    while size <= MOST_BYTES and (piece := next(pieces, None)):
        size = max(size, content.tell() + content.write(piece))
    refuse_if_large(path, size)
    return content.getvalue()


def refuse_if_large(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise DataError(
            f"{path} has over {MOST_BYTES / 1e9:g} GB, the limit of a table. Split it into several."
        )


def _sheets(path: Path, only: str | None = None) -> dict[str, Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {name: book.get_sheet_by_name(name) for name in ([only] if only else book.sheet_names)}
    except (CalamineError, OSError) as error:
        raise DataError(f"{path} can't be read as a workbook: {error}. Save it again, or as CSV.") from error
    return {name: sheet for name, sheet in sheets.items() if sheet.height}


def _sheet_as_csv(path: Path) -> str:
    text = io.StringIO()
    for sheet in _sheets(on_disk(path), path.stem if path.suffix == SHEET else None).values():
        csv.writer(text, lineterminator="\n").writerows(map(_shown, row) for row in sheet.to_python())
    return text.getvalue()


def _shown(cell: Any) -> Any:
    """A workbook holds every number as a float, and a heading 1 isn't "1.0"."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
