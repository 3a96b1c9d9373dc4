"""Loads a table into DuckDB, and gives its columns as numbers or text."""

import csv
import glob
import io
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError, listed
from fusion_engine.data.categories import holds_text
from fusion_engine_plugins.readers.timed.grid import (
    COMMA_NUMBER,
    NO_VALUE,
    Grid,
    NoDataError,
    as_number,
    find_grid,
    looks_numeric,
)
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.streams import key
from fusion_engine_plugins.readers.timed.table_text import PARQUET, ending, read_text, refuse_if_large

MOST_LIST_VALUES = 4096
_NUMBER_TYPE = re.compile(r"(\w*INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN)(\[\d*\])?")
_AS_TEXT = (
    "auto_detect = false, header = false, null_padding = true, strict_mode = false, parallel = false, "
    "hive_partitioning = false, max_line_size = $longest"
)
# Columns past the last, which catch the cells of a row that is too long.
_SPARE_COLUMNS = 2
# Every query takes time and memory for each of a table's columns. So a wider table's rows are held as lists.
_WIDE = 512
_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2},\d{3}")
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?|sum|mean|average", re.IGNORECASE)


class Cells:
    """An open table. `names` holds its columns in the form in which names are compared.

    lines: how many rows the file has. passed: those that aren't among the `rows` of data, by reason.
    is_named: false where there is no header, and the columns are numbered from 1.
    """

    def __init__(self, path: Path, database: Any, options: TableOptions) -> None:
        self.path, self._database, self._decimal = path, database, options.decimal
        self._numeric: set[str] = set()
        self._is_wide = False
        self._kept = "true"
        self.passed: Counter[str] = Counter()
        self.is_named = self._has_long_minus = self._has_underscore = True
        if ending(path) in PARQUET:
            self._load_parquet()
        else:
            self._load_text(find_grid(read_text(path, options.encoding), path, options.header))
        self.rows = self._count()
        if not self.rows:
            raise NoDataError(f"{path} has a header but no rows.")

    @property
    def names(self) -> list[str]:
        return list(self._sql)

    def select(self, expressions: Sequence[str], parameters: Sequence[Any] = ()) -> list[np.ndarray]:
        """Return an array for each SQL expression over the rows of data. NULL is masked."""
        named = ", ".join(f"{expression} AS e{place}" for place, expression in enumerate(expressions))
        query = f"SELECT {named} FROM cells WHERE {self._kept}"
        return list(self._database.execute(query, parameters).fetchnumpy().values())

    def sql(self, name: str) -> str:
        """Return SQL for a column as text. Users' names never enter a query."""
        return f"trim({self._sql[name]}::VARCHAR)"

    def number_sql(self, name: str) -> str:
        """Return SQL for a column as text that DuckDB takes as a number."""
        return self._sql[name] if name in self._numeric else self._as_number(self._sql[name])

    def _as_number(self, column: str) -> str:
        text = f"{column}::VARCHAR"
        text = f"replace({text}, '−', '-')" if self._has_long_minus else text
        # DuckDB would take the code 1_2 for 12.
        text = f"replace({text}, '_', '!')" if self._has_underscore else text
        # Swapping the marks makes a point among decimal commas an error, where it may mean thousands.
        return f"translate({text}, ',.', '.,')" if self._decimal == "," else text

    def texts(self, name: str) -> np.ndarray:
        return self.all_texts([name])[name]

    def all_texts(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        found = self._each("coalesce(trim({}::VARCHAR), '')", names)
        return {name: np.asarray(cells, dtype=object) for name, cells in zip(names, found, strict=True)}

    def _numbers(self, names: Sequence[str]) -> list[np.ndarray]:
        if self._is_wide:
            return self._each(f"try_cast({self._as_number('{}')} AS DOUBLE)", names)
        return self.select([f"try_cast({self.number_sql(name)} AS DOUBLE)" for name in names])

    def _each(self, expression: str, names: Sequence[str]) -> list[np.ndarray]:
        """Return an array for each of these columns, whose SQL takes the place of {} in `expression`."""
        if not (self._is_wide and names):
            return self.select([expression.format(self._sql[name]) for name in names]) if names else []
        cells = f"SELECT unnest(list_select(line_cells, $1)) AS cell FROM cells WHERE {self._kept}"
        places = [[self._places[name] + 1 for name in names]]
        query = self._database.execute(f"SELECT {expression.format('cell')} AS e FROM ({cells})", places)
        return list(query.fetchnumpy()["e"].reshape(-1, len(names)).T.copy())

    def places(self) -> np.ndarray | None:
        """Return each row's number among all, where some are empty."""
        return self.select(["rowid"])[0] if self.passed["empty"] else None

    def where(self, row: int, name: str) -> str:
        return f'{self.path}, column "{name}", row {row + 1} below the header'

    def read(
        self, names: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, DataError]]:
        """Return the columns of numbers (NaN where empty), those of text, and the faults in the former."""
        if not names:
            return {}, {}, {}
        numbers, texts, problems = {}, {}, {}
        parsed = dict(zip(names, self._numbers(names), strict=True))
        for name, values, cells in self._with_failed_texts(parsed):
            failed = np.flatnonzero(np.ma.getmaskarray(values))
            odd = {text: n for text, n in Counter(cells[failed]).items() if not NO_VALUE.fullmatch(text)}
            if odd and {text.casefold() for text in odd} <= {"true", "false"}:
                for text in odd:
                    values[cells == text] = text.casefold() == "true"
                odd = {}
            words = [count for text, count in odd.items() if not looks_numeric(text)]
            filled = len(values) - len(failed) + sum(odd.values())
            values = np.ma.filled(values, np.nan)
            if holds_text(words, filled, values):
                texts[name] = cells
                continue
            numbers[name] = values
            for text in list(odd)[:1]:
                cause = f'{self.where(int(np.argmax(cells == text)), name)}: "{text[:40]}" is no number.'
                problems[name] = (
                    AmbiguousError(
                        f"{cause} Save it without thousands separators.",
                        {"if that is a decimal comma": {"decimal": ","}},
                    )
                    if COMMA_NUMBER.fullmatch(text)
                    else DataError(f"{cause} Write a plain number, or leave the cell empty.")
                )
        return numbers, texts, problems

    def _with_failed_texts(
        self, parsed: dict[str, np.ndarray]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield each column's name and numbers and, if some cell is no number, its texts."""
        failed = [name for name, values in parsed.items() if np.ma.is_masked(values)]
        # A long table's texts would fill the memory if all were fetched at once.
        texts = self.all_texts(failed) if self._is_wide else {}
        for name, values in parsed.items():
            is_awaited = name not in texts and np.ma.is_masked(values)
            yield name, values, self.texts(name) if is_awaited else texts.get(name, np.zeros(0, object))

    def _count(self) -> int:
        return int(self.select(["count(*)"])[0][0])

    def _leave_out(self, reason: str, kept: str) -> None:
        before, self._kept = self._count(), f"{self._kept} AND ({kept})"
        self.passed[reason] += before - self._count()

    def _leave_out_empty_rows(self, columns: Sequence[str]) -> None:
        query = f"DELETE FROM cells WHERE coalesce({', '.join(f'{c}::VARCHAR' for c in columns)}) IS NULL"
        self.passed["empty"] = self._database.execute(query).fetchone()[0]

    def _load_parquet(self) -> None:
        refuse_if_large(self.path, self.path.stat().st_size)
        source = self._database.read_parquet(glob.escape(str(self.path)), hive_partitioning=False)
        names, columns = source.columns, [f"c{place}" for place in range(len(source.columns))]
        source.query("file", f"CREATE TEMP TABLE cells AS FROM file AS file({', '.join(columns)})")
        flat = []
        for name, column, kind in zip(names, columns, map(str, source.types), strict=True):
            entries = [(name, column)]
            if _NUMBER_TYPE.fullmatch(kind) and kind.endswith("]"):
                # A list of numbers, such as an embedding, gives a column for each.
                width = self._database.execute(f"SELECT max(len({column})) FROM cells").fetchone()[0] or 0
                if width > MOST_LIST_VALUES:
                    raise DataError(
                        f'{self.path}: "{name}" has lists of {width} numbers, and a table may have '
                        f"{MOST_LIST_VALUES}. Save the arrays as .npz."
                    )
                entries = [(f"{name}_{place}", f"{column}[{place + 1}]") for place in range(width)]
            self._numeric |= {key(entry) for entry, _ in entries if _NUMBER_TYPE.fullmatch(kind)}
            flat += entries
        self._decimal, self.lines = None, self._count()
        self._name([name for name, _ in flat], [column for _, column in flat])
        self._leave_out_empty_rows(columns)

    def _load_text(self, grid: Grid) -> None:
        filled = max(place + 1 for row in grid.first for place, cell in enumerate(row) if cell)
        self.is_named = grid.names is not None
        names = [str(place + 1) for place in range(filled)] if grid.names is None else grid.names
        width = max(len(names), filled) + _SPARE_COLUMNS
        self._has_long_minus, self._is_wide = "−" in grid.body, width > _WIDE
        self._has_underscore = "_" in grid.body
        columns = self._load_lists(grid, width) if self._is_wide else self._load_columns(grid, width)
        whole = ["nullif(array_to_string(line_cells, ''), '')"] if self._is_wide else columns
        self.passed.update(grid.passed)
        self.lines = grid.lines + grid.passed.total()
        if self._count() != grid.lines:
            self.lines -= self._line_breaks_in_cells(grid, whole)
        # pandas and R leave the first column, their row numbers, without a name.
        names = [names[0] or "unnamed", *names[1:], *[""] * (len(columns) - len(names))]
        nameless = ", ".join(column for column, name in zip(columns, names, strict=True) if not name)
        query = f"SELECT min(rowid) + 1 FROM cells WHERE coalesce({nameless}) IS NOT NULL"
        if row := self._database.execute(query).fetchone()[0]:
            raise DataError(
                f"{self.path}, row {row} below the header, has a value in a column without a name. "
                "Name the column, or put quotes round a cell that holds the separator."
            )
        self._name(names, columns)
        if self._decimal is None and any(
            "," in cell and COMMA_NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell)
            for row in grid.first
            for cell in row
        ):
            self._decimal = ","
        self._leave_out_empty_rows(whole)
        self._leave_out_footer(grid.last, [key(name) or name for name in names])

    def _load_columns(self, grid: Grid, width: int) -> list[str]:
        columns = [f"c{place}" for place in range(width)]
        is_padded = any(mark in grid.body for mark in (" ", grid.dialect["quote"]))
        cells = "nullif(trim(COLUMNS('.*')), '') AS '\\0'" if is_padded or not grid.body.isascii() else "*"
        with TemporaryDirectory() as scratch:
            Path(scratch, "body").write_bytes(grid.body.encode())
            self._database.execute(
                f"CREATE TEMP TABLE cells AS SELECT {cells} FROM read_csv("
                f"$path, {_AS_TEXT}, columns = $columns, sep = $sep, quote = $quote, escape = $escape)",
                {
                    "path": f"{glob.escape(scratch)}/body",
                    "columns": dict.fromkeys(columns, "VARCHAR"),
                    "longest": max(2_000_000, 100 * len(columns)),
                    **grid.dialect,
                },
            )
        return columns

    def _load_lists(self, grid: Grid, width: int) -> list[str]:
        separator, quote, escape = (grid.dialect[part] for part in ("sep", "quote", "escape"))
        rows = csv.reader(
            io.StringIO(grid.body),
            delimiter=separator,
            quotechar=quote,
            escapechar=None if escape == quote else escape,
            skipinitialspace=True,
        )
        # Text never holds a zero byte, so that can part the cells.
        self._database.execute(
            "CREATE TEMP TABLE cells AS SELECT [nullif(trim(c), '') FOR c IN string_split(line, chr(0))] "
            "AS line_cells FROM unnest($1) AS lines(line)",
            [list(map("\0".join, rows))],
        )
        return [f"line_cells[{place + 1}]" for place in range(width)]

    def _line_breaks_in_cells(self, grid: Grid, columns: list[str]) -> int:
        """Return how many there are, unless a quote that is never closed has swallowed rows."""
        query = f"SELECT rowid + 1, concat({', '.join(columns)}) AS t FROM cells WHERE contains(t, chr(10))"
        broken = self._database.execute(query).fetchall()
        separators = max(1, min(map(len, grid.first[:1] + grid.last[-1:])) - 1)
        swallowing = (
            row
            for row, text in broken
            for line in text.split("\n")[1:]
            if line.count(grid.dialect["sep"]) >= separators
            and any(map(looks_numeric, line.split(grid.dialect["sep"])))
        )
        breaks = sum(text.count("\n") for _, text in broken)
        if (row := next(swallowing, None)) or self._count() + breaks != grid.lines:
            raise DataError(
                f"{self.path}, row {row or self._count()} below the header, opens a quote that swallows the "
                'rows after it. Close it, and write a quote inside a cell twice, as in "12"" pipe".'
            )
        return breaks

    def _leave_out_footer(self, last: list[list[str]], names: list[str]) -> None:
        """A spreadsheet may end in totals or a remark, with words that no row above has in that place."""
        for count in range(1, min(4, len(last) - 1)):
            *above, row = last[: len(last) - count + 1]
            words = {place: cell for place, cell in enumerate(row) if not looks_numeric(cell)}
            strange = [cell for p, cell in words.items() if all(r[p : p + 1] != [cell] for r in above)]
            is_remark = (
                strange and 0 in words and not any(row[1:]) and all(sum(map(bool, r)) > 2 for r in above[:3])
            )
            numbers = [name for place, name in enumerate(names[: len(row)]) if name and place not in words]
            if not (
                is_remark
                or any(_SUMMARY.fullmatch(c.rstrip(":")) for c in strange)
                or ((strange or _is_outsize(row, above)) and self._ends_in_sums(numbers))
            ):
                return
            reason = "a remark below the table" if is_remark else "a total of the rows above"
            self._leave_out(reason, f"rowid < {self.select(['max(rowid)'])[0][0]}")

    def _ends_in_sums(self, names: list[str]) -> bool:
        if not names or self._count() < 6:
            return False
        columns = self._numbers(names[-3:])
        sums = np.array([(np.nansum(c[:-1]), c[-1]) for c in (np.ma.filled(c, np.nan) for c in columns)])
        return bool(sums.all() and np.allclose(sums[:, 0], sums[:, 1], rtol=1e-3))

    def _name(self, names: Sequence[str], columns: list[str]) -> None:
        keys = [key(name) or name for name in names if name]
        if twice := sorted(name for name, count in Counter(keys).items() if count > 1):
            raise DataError(f"{self.path} has several columns named {listed(twice)}. Give each its own name.")
        self.headings = dict(zip(keys, filter(None, names), strict=True))
        self._places = dict(zip(keys, (place for place, name in enumerate(names) if name), strict=True))
        self._sql = {name: columns[place] for name, place in self._places.items()}


def _is_outsize(row: list[str], above: list[list[str]]) -> bool:
    """Whether some number of the row is far larger than those above it, as a sum would be."""
    sizes = (
        [abs(as_number(r[place]) or 0) for r in (row, *above) if len(r) > place]
        for place in range(len(row[:9]))
    )
    return any(own > 1.5 * max(others, default=0) for own, *others in sizes)


@cache
def _database(process: int) -> Any:
    """Opening one takes longer than reading a small table. Each table has a cursor, and is private to it."""
    import duckdb

    config: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
    return duckdb.connect(config=config)


@contextmanager
def open_cells(path: Path, options: TableOptions) -> Iterator[Cells]:
    import duckdb

    try:
        with _database(os.getpid()).cursor() as cursor:
            cursor.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield Cells(path, cursor, options)
    except (duckdb.Error, csv.Error) as error:
        raise DataError(f"{path} can't be read as a table: {str(error).splitlines()[0]}") from error
