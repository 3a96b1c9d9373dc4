"""Finds the table in a text: its separator, its header, and the lines that hold no data."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from operator import methodcaller
from pathlib import Path

import numpy as np

from fusion_engine.basics.categories import CODE_MARK, as_number
from fusion_engine.basics.errors import DataError
from fusion_engine_plugins.readers.timed.streams import key

NO_VALUE = re.compile(r"|n/?a|nan|null|none|[-?]|#[\w/]+[!?]?", re.IGNORECASE)
COMMA_NUMBER = re.compile(r"[+\-−]?\d*,\d+(e[+\-]?\d+)?", re.IGNORECASE)
_LOOKS_NUMERIC = re.compile(
    r"(?!\d\d?\.\d\d?\.\d\d)[(+\-−]?\s*[.,]?\d[\d.,\s]*(e[+\-]?\d+)?[)\-%]?", re.IGNORECASE
)
_KNOWN_HEADING = re.compile(r"time(stamp)?|label|class|recording")
_COMMENT = re.compile(r"\s*(#|//)")
MOST_COLUMNS = 250_000
_LINES_IN_A_LOOK, _FIRST_LINES, _LAST_LINES, _COLUMNS_IN_A_LOOK = 120, 5, 50, 500
_FEWEST_LINES, _LETTERS_IN_A_LOOK = 12, 1 << 21
_SEPARATORS = "\t;,| "
_MARKS, NOT_ASCII = f" \"'−{CODE_MARK}", "not ASCII"
_REPEAT, _REMARK = "the header again", "a comment"
Row = list[str]


class NoDataError(DataError):
    """A file is sound, but holds no rows."""


@dataclass(frozen=True)
class Grid:
    """names: None without a header, and "" for a column that it leaves unnamed.

    body: a file of the `lines` lines of data. first, last: some of their rows.
    passed: other lines, by reason. marks: which of the signs that need care are in the body.
    """

    names: Row | None
    body: Path
    lines: int
    dialect: dict[str, str]
    first: list[Row]
    last: list[Row]
    passed: Counter[str]
    marks: set[str]


def looks_numeric(cell: str) -> bool:
    return bool(_LOOKS_NUMERIC.fullmatch(cell))


def looks_like_a_table(text: str) -> bool:
    """Tell rows of values from prose, settings and a program's messages."""
    lines = [line for line in _first_lines(text) if not _COMMENT.match(line)]
    separator = _separator(lines, spaces=True)
    rows = _rows(lines, separator)[-20:]
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    cells = [cell for row in rows if len(row) == width for cell in row]
    enough = 0.3 * len(cells) if separator == " " else min(0.3 * len(cells), max(2, count - 1))
    has_categories = (
        separator != " " and width > 2 and count == len(rows) and 3 * len(set(cells)) < len(cells)
    )
    return count >= max(2, 0.7 * len(rows)) and (sum(map(looks_numeric, cells)) >= enough or has_categories)


def find_grid(text: Callable[[], Iterable[str]], path: Path, header: bool | None, body: Path) -> Grid:
    """Return the table in the blocks that `text` gives, and write its lines of data to the file `body`.

    header: whether there is one, where the rows shouldn't decide.
    """
    ends = _Ends()
    for block in text():
        is_near_top = ends.count < _FIRST_LINES
        ends.add(_lines(block))
        first_lines = ends.first[:_FIRST_LINES] if is_near_top else []
        if any(line.count(mark) >= MOST_COLUMNS for line in first_lines for mark in _SEPARATORS):
            _refuse_if_wide(
                path, max(map(len, _rows(first_lines, _separator(first_lines, spaces=True))), default=0)
            )
    has_end_marks = all(line.endswith(";") and line.count(";") == 1 for line in ends.last[-20:])
    top = [line.rstrip(";") for line in ends.first] if has_end_marks else ends.first
    separator = _separator(top, spaces=path.suffix.lower() not in (".csv", ".tsv"))
    rows = [(_rows([re.sub(r"^\s*#+ ?(?!\S*[!?/])", "", line)], separator) or [[]])[0] for line in top]
    if not any(map(any, rows)):
        raise NoDataError(f"{path} is empty.")
    comments = [bool(_COMMENT.match(line)) for line in top]
    _refuse_if_wide(path, max(map(len, rows)))
    place, start = _header(rows, comments, separator == " ", header)
    names = None if place is None else rows[place]
    heading = (
        top[place] if place is not None and any(map(looks_numeric, rows[min(start, len(rows) - 1)])) else None
    )
    passed = Counter({"a title or a row of units": start - (place is not None), _REPEAT: 0, _REMARK: 0})
    ends, marks, is_escaped, is_doubled = _Ends(), set(), False, False
    with body.open("w", encoding="utf-8", newline="") as file:
        for block in text():
            is_escaped = is_escaped or bool(re.search(rf'\\"[^{separator}\n]', block))
            is_doubled = is_doubled or '""' in block
            lines = [line.rstrip(";") for line in _lines(block)] if has_end_marks else _lines(block)
            lines, start = lines[start:], max(start - len(lines), 0)
            ends.add(lines := _data_lines(lines, heading, "#" in block or "//" in block, separator, passed))
            file.write(data := "\n".join([*lines, ""]))
            marks |= {mark for mark in _MARKS if mark in data}
            marks |= set() if data.isascii() else {NOT_ASCII}
    quote = "'" if names and all(re.fullmatch("'.*'", name) for name in names) else '"'
    escape = "\\" if is_escaped and not is_doubled else quote
    dialect = {"sep": separator.replace(" ", "\t"), "quote": quote, "escape": escape}
    first, last = (_rows(some, dialect["sep"]) for some in (ends.first, ends.last))
    if not first:
        raise NoDataError(f"{path} has a header but no rows.")
    if names is not None and _has_row_names(names, first):
        names = ["", *names]
    return Grid(names, body, ends.count, dialect, first, last, passed, marks)


def _refuse_if_wide(path: Path, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(
            f"{path} has {columns:,} columns, and a table may have {MOST_COLUMNS:,}. If its samples are "
            "in columns, transpose it. Otherwise save the numbers as .npz."
        )


class _Ends:
    """The first and the last of some lines, and their number."""

    def __init__(self) -> None:
        self.first, self.last, self.count = list[str](), list[str](), 0

    def add(self, lines: list[str]) -> None:
        if len(self.first) == self.count:
            self.first = _affordable([*self.first, *lines[:_LINES_IN_A_LOOK]][:_LINES_IN_A_LOOK])
        self.last = _affordable([*self.last, *lines[-_LAST_LINES:]][::-1][:_LAST_LINES])[::-1]
        self.count += len(lines)


def _affordable(lines: list[str]) -> list[str]:
    """Return the first of these lines, and fewer of very long ones: each cell will be an object."""
    letters = np.cumsum(list(map(len, lines)))
    return lines[: _FEWEST_LINES + np.count_nonzero(letters[_FEWEST_LINES:] <= _LETTERS_IN_A_LOOK)]


def _lines(text: str) -> list[str]:
    return list(filter(methodcaller("strip", " "), text.split("\n")))


def _data_lines(
    lines: list[str], heading: str | None, has_comments: bool, separator: str, passed: Counter[str]
) -> list[str]:
    """Return those that hold data, with tabs for parting spaces, and count the others in `passed`."""
    if heading is not None and heading in lines:
        passed[_REPEAT] += lines.count(heading)
        lines = [line for line in lines if line != heading]
    if has_comments:
        # "#N/A" and "#12" are cells.
        kept = [
            line for line in lines if not (line[0] in "#/" and re.match(r"(#+|//)(\s|$|[a-z]+[\s:=])", line))
        ]
        passed[_REMARK] += len(lines) - len(kept)
        lines = kept
    if separator == " ":
        spaced = io.StringIO()
        csv.writer(spaced, delimiter="\t", lineterminator="\n").writerows(_parsed(lines, " "))
        lines = spaced.getvalue().split("\n")[:-1]
    return lines


def _first_lines(text: str) -> list[str]:
    return list(islice(filter(str.strip, io.StringIO(text)), _LINES_IN_A_LOOK))


def _parsed(lines: list[str], separator: str) -> "csv._reader":  # type: ignore[name-defined]
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(lines: list[str], separator: str) -> list[Row]:
    """Return the rows that hold anything. Each line is read alone, so that a stray quote spoils only one."""
    split = (
        next(_parsed([line], separator), []) if '"' in line else line.split(separator.strip(" ") or None)
        for line in lines
    )
    return [row for row in (list(map(str.strip, cells)) for cells in split) if any(row)]


def _separator(lines: list[str], spaces: bool) -> str:
    """Return the separator that gives most lines one width. Commas lose a tie: they may be decimal marks."""
    lines = [line[:100_000] for line in lines]
    scores = {",": 0.0}
    for separator in _SEPARATORS:
        rows = _rows([line for line in lines if separator in line or separator == " "], separator)
        if separator == " ":
            cells = [cell for row in rows[-20:] for cell in row]
            numbers = sum(map(looks_numeric, cells))
            is_parted = any(re.search(r"[;|]|,\D|,$|,.*[,.]|\..*,", cell) for cell in cells)
            if is_parted or not numbers or (not spaces and 2 * numbers < len(cells)):
                continue
        widths = Counter(len(row) for row in rows if any(row[1:]))
        # Rows may leave out their last cells, so those of another width count for something.
        if 2 * widths.total() >= min(len(lines), 20):
            scores[separator] = max(widths.values(), default=0) + widths.total() / 2
    if " " in scores and "\t" in scores:
        # A tab is white space too, and titles have spaces, so spaces win only where tabs are uneven.
        tabbed = Counter(line.count("\t") for line in lines if "\t" in line)
        del scores[" " if max(tabbed.values()) > 0.8 * tabbed.total() else "\t"]
    return max(scores, key=lambda separator: (scores[separator], -_SEPARATORS.index(separator)))


def _header(
    rows: list[Row], comments: list[bool], spaced: bool, given: bool | None
) -> tuple[int | None, int]:
    """Return which row names the columns, if any, and the first row of data. Titles above are shorter."""
    filled = [sum(map(bool, row)) for row in rows]
    plain = [place for place in range(len(rows)) if filled[place] and not comments[place]][-20:]
    usual = np.median([filled[place] for place in plain] or [1])
    width = np.median([len(rows[place]) for place in plain] or [1])
    numeric = [
        place for place, row in enumerate(rows) if not comments[place] and any(map(looks_numeric, row))
    ]
    data = next((p for p in numeric if len(rows[p]) == width and 2 * filled[p] > usual), None)
    wordy = [
        place
        for place, row in enumerate(rows)
        if not any(map(looks_numeric, row))
        and not all(map(NO_VALUE.fullmatch, row))
        and not (spaced and len(row) > width)
        and (data is None or place < data + 40)
    ]
    wordy = _without_categories(wordy, rows)
    full = [place for place in wordy if filled[place] >= usual - (not rows[place][0])]
    named = [p for p in full if any(_KNOWN_HEADING.fullmatch(key(cell)) for cell in rows[p])]
    # R gives the rows' names no heading, and a person may leave others out.
    short = [
        p
        for p in wordy
        if p + 1 == data
        and ((filled[p] > 1 and len(rows[p]) == width) or _has_row_names(rows[p], rows[data:]))
    ]
    place = next(iter(named or [p for p in full if not comments[p]] or full[::-1] or short), None)
    if data is None:
        # One column of labels may start straight away.
        if place is not None and given is None and width == 1 and rows[place] in rows[place + 1 :]:
            given = False
        data = place or 0
        place = data if given and place is None else place
    elif place is None:
        mixed = (p for p in numeric[:10] if filled[p] >= usual - 1 and _stands_out(rows[p], rows[p + 1 :]))
        place = next(mixed, data if given else None)
    if place is None or given is False:
        return None, data
    below = rows[place + 1 :]
    return place, place + 1 + (len(below) > 1 and _is_units(below[0], below[1:]))


def _without_categories(places: list[int], rows: list[Row]) -> list[int]:
    """Return these rows of words, less those whose cells mostly come again in their columns, as data does."""
    distinct = set(map(tuple, rows))
    counts = Counter(cell for row in distinct for cell in enumerate(row)) if places[1:] else Counter()
    return [p for p in places if 2 * sum(counts[cell] > 1 for cell in enumerate(rows[p])) <= len(rows[p])]


def _stands_out(row: Row, below: list[Row]) -> bool:
    """Whether a row that holds numbers is a header: columns may be numbered, or named by wavelength."""
    numbers = [cell for cell in row if looks_numeric(cell)]
    counted = [str(place) for place in range(len(numbers))]
    if (len(numbers) > 1 and numbers == counted) or any(_KNOWN_HEADING.fullmatch(key(c)) for c in row):
        return True
    values, apart = [], 0
    full, step = [other for other in below if len(other) >= len(row)], len(row) // _COLUMNS_IN_A_LOOK + 1
    for place, cell in enumerate(row) if full else ():
        if place % step and looks_numeric(cell):
            continue
        column = [other[place] for other in full]
        others = [number for number in map(rough_number, column) if number is not None]
        if (value := rough_number(cell)) is not None:
            values.append(value)
            apart += len(others) > 4 and abs(value - np.median(others)) > 2 * np.ptp(others)
        elif not (NO_VALUE.fullmatch(cell) or looks_numeric(cell) or cell in column) and (
            len(others) == len(column) or 10 * len(set(column)) <= len(column)
        ):
            return True
    return len(values) > 1 and 2 * apart > len(values) and all(a < b for a, b in pairwise(values))


def rough_number(cell: str) -> float | None:
    """Return a cell's number before the decimal mark is settled."""
    return as_number(cell.replace(",", "."))


def _has_row_names(names: Row, rows: list[Row]) -> bool:
    firsts = [row[0] for row in rows]
    return (
        all(len(row) == len(names) + 1 for row in rows)
        and any(row[-1] for row in rows)
        and len(set(firsts)) == len(firsts)
        and all(cell.isdecimal() or not looks_numeric(cell) for cell in firsts)
    )


def _is_units(row: Row, below: list[Row]) -> bool:
    """Whether a row has words over numbers. One whose label or category comes again is faulty data."""
    words = {(place, cell) for place, cell in enumerate(row) if not NO_VALUE.fullmatch(cell)}
    if any(cell in words for other in below if other != row for cell in enumerate(other)):
        return False
    over_numbers = [cell for cell, under in zip(row, below[0], strict=False) if looks_numeric(under)]
    return any(
        cell.casefold() not in ("", "nan", "na", "n/a", "null", "?") for cell in over_numbers
    ) and not any(cell and (looks_numeric(cell) or cell[0].isdigit()) and "/s" not in cell for cell in row)
