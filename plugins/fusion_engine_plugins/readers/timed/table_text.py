"""Turns a text file, or a sheet of a workbook, into text with one kind of line end."""

import bz2
import codecs
import csv
import glob
import gzip
import io
import lzma
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import DataError

MOST_BYTES = 4 * 10**9
_LETTERS_AT_ONCE = 1 << 22
_ENCODINGS = ["utf-8", "windows-1252"]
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


def read_text(path: Path, encoding: str | None, most_bytes: int) -> str:
    """Return the whole lines in the text's first `most_bytes`."""
    from bs4 import UnicodeDammit

    if ending(path) in (SHEET, *WORKBOOKS):
        return _sheet_as_csv(path)
    with _opened(path, encoding) as file:
        content = file.read(most_bytes)
        if encoding or not content:
            text = content.decode(encoding or "utf-8", "replace")
        else:
            text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    text = _checked(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), path, True)
    return text.rpartition("\n")[0] if len(content) == most_bytes else text


def text_blocks(path: Path, encoding: str | None) -> Callable[[], Iterable[str]]:
    """Return a function that gives all the text, some whole lines at a time."""
    if ending(path) in (SHEET, *WORKBOOKS):
        return partial(iter, [_sheet_as_csv(path)])
    refuse_if_large(path, _size(path, encoding))
    chosen, errors = (encoding, "strict") if encoding else _encoding_of(path)
    return partial(_blocks, path, chosen, errors)


def _blocks(path: Path, encoding: str, errors: str) -> Iterator[str]:
    with _opened(path, encoding) as file, io.TextIOWrapper(file, encoding, errors) as text:
        is_first = True
        while block := text.read(_LETTERS_AT_ONCE) + text.readline():
            yield _checked(block.removeprefix("\ufeff") if is_first else block, path, is_first)
            is_first = False


def _size(path: Path, encoding: str | None) -> int:
    """Return the unpacked bytes, or some number above the limit."""
    with _opened(path, encoding) as file:
        return file.seek(MOST_BYTES + 1) if path.suffix.lower() in _OPENERS else path.stat().st_size


def _encoding_of(path: Path) -> tuple[str, str]:
    """Return the first encoding that fits all of the file, and what to do with bytes that don't."""
    from bs4.dammit import EncodingDetector

    with _opened(path, None) as file:
        marked = EncodingDetector.strip_byte_order_mark(file.read(4))[1]
        candidates = [marked, *_ENCODINGS] if marked else _ENCODINGS
        for encoding in candidates:
            file.seek(0)
            with suppress(UnicodeError):
                deque(codecs.iterdecode(iter(partial(file.read, _LETTERS_AT_ONCE), b""), encoding), 0)
                return encoding, "strict"
    return candidates[0], "replace"


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[Any]:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path} can't be read or unpacked: {error}. Copy it again.") from error
    except UnicodeError as error:
        raise DataError(f"{path} is not {encoding} text. Set another encoding, or none.") from error


def _checked(text: str, path: Path, is_first: bool) -> str:
    # A logger that loses power leaves zero bytes at the end, and DOS leaves its own mark.
    kept = text.rstrip("\0\x1a")
    if "\0" in kept or (is_first and text.endswith("\0") and not kept):
        raise DataError(f"{path} is not text: it holds zero bytes. Save it as CSV, or set encoding.")
    return kept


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
