"""Turns a text file, or a sheet of a workbook, into text with one kind of line end."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fusion_engine.basics.errors import DataError
from fusion_engine_plugins.readers.timed.parquet import first_texts

MOST_BYTES, MOST_LETTERS_IN_A_LINE = 4 * 10**9, 50_000_000
_BYTES_AT_ONCE = 1 << 22
_ENCODINGS = ["utf-8", "windows-1252"]
_BYTES_IN_A_LOOK, _ROWS_IN_A_LOOK = 1 << 16, 20
_FEWEST_LINES, _MOST_LOOKS = 4, 64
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


def read_text(path: Path, encoding: str | None, size: int) -> str:
    """Return the whole lines in about the first `size` bytes, or a few lines if they are that long."""
    if ending(path) in (SHEET, *WORKBOOKS):
        return _sheet_as_csv(path)
    text = ""
    for block in islice(_whole_lines(path, encoding, size, "replace"), _MOST_LOOKS):
        if (text := text + block).count("\n") >= _FEWEST_LINES:
            break
    return text


def text_blocks(path: Path, encoding: str | None) -> Callable[[], Iterable[str]]:
    """Return a function that gives all the text, some whole lines at a time."""
    if ending(path) in (SHEET, *WORKBOOKS):
        return partial(iter, [_sheet_as_csv(path)])
    refuse_if_large(path, _size(path, encoding))
    return partial(_whole_lines, path, encoding, _BYTES_AT_ONCE)


def _whole_lines(path: Path, encoding: str | None, size: int, errors: str = "strict") -> Iterator[str]:
    unfinished = filler = ""
    with _opened(path, encoding) as file:
        for number, block in enumerate(_decoded(_blocks(file, size), encoding, errors)):
            text = (unfinished + filler + block).replace("\r\n", "\n").replace("\r", "\n")
            # A logger that loses power leaves zero bytes at the end, and DOS leaves its own mark.
            kept = text.rstrip("\0\x1a")
            if "\0" in kept or (text.endswith("\0") and not (kept or number)):
                raise DataError(f"{path} is not text: it holds zero bytes. Save it as CSV, or set encoding.")
            filler, end = text[len(kept) :][:1], kept.rfind("\n") + 1 if file.peek(1) else len(kept)
            if len(unfinished := kept[end:]) > MOST_LETTERS_IN_A_LINE:
                raise DataError(
                    f"{path} has a line of over {MOST_LETTERS_IN_A_LINE:,} characters, the limit. "
                    "Give each sample its own line, or save the numbers as .npz."
                )
            yield kept[:end].removeprefix("\ufeff")


def _blocks(file: Any, size: int) -> Iterator[bytes]:
    """Each ends in four ASCII bytes, at a multiple of four, so that no letter is cut in two."""
    while block := bytearray(file.read(size)):
        while not block[-4:].isascii() and (more := file.read(4)):
            block += more
        yield bytes(block)


def _decoded(blocks: Iterator[bytes], encoding: str | None, errors: str) -> Iterator[str]:
    """The first block with more than ASCII settles the encoding, so that no word is read in two ways."""
    from bs4 import UnicodeDammit

    for block in () if encoding else blocks:
        if not block.isascii():
            found = UnicodeDammit(block, user_encodings=_ENCODINGS)
            blocks, encoding = chain([found.markup], blocks), found.original_encoding
            break
        yield block.decode()
    yield from codecs.iterdecode(blocks, encoding or _ENCODINGS[0], errors)


def _size(path: Path, encoding: str | None) -> int:
    """Return the unpacked bytes, or some number above the limit."""
    with _opened(path, encoding) as file:
        return file.seek(MOST_BYTES + 1) if path.suffix.lower() in _OPENERS else path.stat().st_size


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[Any]:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path} can't be read or unpacked: {error}. Copy it again.") from error
    except UnicodeError as error:
        known = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise DataError(
            f"{path} is not text in {known} throughout. Set encoding, or save it as UTF-8."
        ) from error


def first_text(path: Path) -> str:
    """Return the text at the start of any table, for a quick look."""
    if ending(path) not in PARQUET:
        return read_text(path, None, _BYTES_IN_A_LOOK)
    import duckdb

    try:
        with duckdb.connect() as database:
            return str(first_texts(database, path, _ROWS_IN_A_LOOK))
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
