"""Loads a table into DuckDB, and gives its columns as numbers or text."""

import csv
import glob
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import numpy as np

from fusion_engine.basics.categories import CODE_MARK
from fusion_engine.basics.errors import AmbiguousError, DataError, listed
from fusion_engine.data.categories import holds_text
from fusion_engine.data.sifting import sifted
from fusion_engine.data.staging import room_for
from fusion_engine_plugins.readers.timed import parquet
from fusion_engine_plugins.readers.timed.database import Database, database_for
from fusion_engine_plugins.readers.timed.grid import (
    COMMA_NUMBER,
    NO_VALUE,
    NOT_ASCII,
    Grid,
    NoDataError,
    find_grid,
    looks_numeric,
    rough_number,
)
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.spilling import Spill, blocks, kept_like
from fusion_engine_plugins.readers.timed.streams import key
from fusion_engine_plugins.readers.timed.table_text import PARQUET, ending, refuse_if_large, text_blocks

MOST_LIST_VALUES = 4096
# DuckDB's time for a query grows faster than the number of columns that it names.
MOST_PARQUET_COLUMNS, _COLUMNS_IN_A_MB, _COLUMNS_IN_A_QUERY = 50_000, 16, 4096
_NUMBER_TYPE = re.compile(r"(\w*INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN)(\[\d*\])?")
_AS_TEXT = (
    "auto_detect = false, header = false, null_padding = true, strict_mode = false, parallel = false, "
    "hive_partitioning = false, max_line_size = $longest"
)
_TEXT = "coalesce(trim({cell}::VARCHAR), '')"
_NUMBER = "coalesce(try_cast({number} AS DOUBLE), 'nan'::DOUBLE)"
_UNLESS_A_NUMBER = f"CASE WHEN try_cast({{number}} AS DOUBLE) IS NULL THEN {_TEXT} ELSE '0' END"
# Columns past the last, which catch the cells of a row that is too long.
_SPARE_COLUMNS = 2
# Every query takes time and memory for each of a table's columns. So a wider table's rows are held as lists.
_WIDE = 512
_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2},\d{3}")
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?|sum|mean|average", re.IGNORECASE)


class Cells:
    """An open table. `names` holds its columns in the form in which names are compared.

    lines: how many rows the file has. passed: those that aren't among the `rows` of data, by reason.
    is_named: false where there is no header, and the columns are numbered from 1. grid: None for Parquet.
    """

    def __init__(self, path: Path, database: Database, grid: Grid | None, options: TableOptions) -> None:
        self.path, self._database, self._decimal = path, database, options.decimal
        self._numeric: set[str] = set()
        self._is_wide = False
        self._kept = "true"
        self.passed: Counter[str] = Counter()
        self.is_named = self._has_long_minus = self._has_code_mark = True
        self._spill: Spill | None = None
        if grid is None:
            self._load_parquet()
        else:
            self._load_text(grid)
        self.rows = self._count()
        if not self.rows:
            raise NoDataError(f"{path} has a header but no rows.")

    @property
    def names(self) -> list[str]:
        return list(self._sql)

    def select(self, expressions: Sequence[str], parameters: Sequence[Any] = ()) -> list[np.ndarray]:
        """Return an array for each SQL expression over the rows of data. NULL is masked."""
        return self._select(expressions, self._kept, parameters)

    def _select(
        self, expressions: Sequence[str], rows: str, parameters: Sequence[Any] = ()
    ) -> list[np.ndarray]:
        named = ", ".join(f"{expression} AS e{place}" for place, expression in enumerate(expressions))
        query = f"SELECT {named} FROM cells WHERE {rows}"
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
        text = f"replace({text}, '{CODE_MARK}', '!')" if self._has_code_mark else text
        # Swapping the marks makes a point among decimal commas an error, where it may mean thousands.
        return f"translate({text}, ',.', '.,')" if self._decimal == "," else text

    def texts(self, name: str) -> np.ndarray:
        return np.asarray(self.all_texts([name])[name])

    def all_texts(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return self._each(_TEXT, names)

    def _each(self, expression: str, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return `expression` for these columns, with the SQL of a `cell` and of its `number` filled in.

        A long table's columns stay on disk.
        """
        if not names:
            return {}
        stretches = list(blocks(self.lines, len(self._sql)))
        if len(stretches) < 2:
            return dict(zip(names, self._each_in(expression, names, self._kept), strict=True))
        self._spill, count = self._spill or Spill(), self._count()
        columns: list[Any] = []
        for rows in stretches:
            found = self._each_in(
                expression, names, f"{self._kept} AND rowid BETWEEN {rows.start} AND {rows.stop - 1}"
            )
            columns = columns or [self._spill.column(count, values.dtype) for values in found]
            for column, values in zip(columns, found, strict=True) if len(found[0]) else ():
                column.extend(values)
        return dict(zip(names, columns, strict=True))

    def _each_in(self, expression: str, names: Sequence[str], rows: str) -> list[np.ndarray]:
        if not self._is_wide:
            each = [expression.format(cell=self._sql[name], number=self.number_sql(name)) for name in names]
            starts = range(0, len(each), _COLUMNS_IN_A_QUERY)
            return [
                found for at in starts for found in self._select(each[at : at + _COLUMNS_IN_A_QUERY], rows)
            ]
        cells = f"SELECT unnest(list_select(line_cells, $1)) AS cell FROM cells WHERE {rows}"
        wanted = expression.format(cell="cell", number=self._as_number("cell"))
        places = [[self._places[name] + 1 for name in names]]
        found = self._database.execute(f"SELECT {wanted} AS e FROM ({cells})", places).fetchnumpy()["e"]
        return list(found.reshape(-1, len(names)).T.copy())

    def places(self) -> np.ndarray | None:
        """Return each row's number among all, where some are empty."""
        return self.select(["rowid"])[0] if self.passed["empty"] else None

    def where(self, row: int, name: str) -> str:
        return f'{self.path}, column "{name}", row {row + 1} below the header'

    def read(
        self, names: Sequence[str]
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, DataError]]:
        """Return the columns of numbers (NaN where empty), those of text, and the faults in the former."""
        numbers, problems = self._each(_NUMBER, names), {}
        texts = []
        with_gaps = sifted(numbers, lambda table: np.isnan(table).any(axis=1))
        for name, faulty in self._each(_UNLESS_A_NUMBER, with_gaps).items():
            values, cells = np.asarray(numbers[name]), np.asarray(faulty)
            failed = np.flatnonzero(cells != "0")
            odd = {text: n for text, n in Counter(cells[failed]).items() if not NO_VALUE.fullmatch(text)}
            if odd and {text.casefold() for text in odd} <= {"true", "false"}:
                for text in odd:
                    values[cells == text] = text.casefold() == "true"
                odd, numbers[name] = {}, kept_like(faulty, values)
            words = [count for text, count in odd.items() if not looks_numeric(text)]
            if holds_text(words, len(values) - len(failed) + sum(odd.values()), values):
                texts.append(name)
                del numbers[name]
                continue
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
        return numbers, self.all_texts(texts), problems

    def _count(self) -> int:
        return int(self.select(["count(*)"])[0][0])

    def _leave_out(self, reason: str, kept: str) -> None:
        before, self._kept = self._count(), f"{self._kept} AND ({kept})"
        self.passed[reason] += before - self._count()

    def _leave_out_empty_rows(self, columns: Sequence[str]) -> None:
        def count(action: str, some: Sequence[str]) -> int:
            query = f"{action} FROM cells WHERE coalesce({', '.join(f'{c}::VARCHAR' for c in some)}) IS NULL"
            return int(self._database.execute(query).fetchone()[0])

        # The first columns of a wide table mostly show that no row is empty.
        may_have_any = len(columns) <= _WIDE or count("SELECT count(*)", columns[:_WIDE])
        self.passed["empty"] = count("DELETE", columns) if may_have_any else 0

    def _load_parquet(self) -> None:
        names = [name for name, _ in parquet.columns_of(self._database, self.path)]
        if len(names) > MOST_PARQUET_COLUMNS:
            raise DataError(
                f"{self.path} has {len(names):,} columns, and a Parquet table may have "
                f"{MOST_PARQUET_COLUMNS:,}. Save it as CSV, or its numbers as .npz."
            )
        self._database.allow(len(names) // _COLUMNS_IN_A_MB)
        columns, file = [f"c{place}" for place in range(len(names))], [glob.escape(str(self.path))]
        if len(set(map(str.lower, names))) < len(names) or "" in names:
            # DuckDB gives these names of its own.
            names = [
                row[0] for row in self._database.execute(f"DESCRIBE FROM {parquet.SOURCE}", file).fetchall()
            ]
        self._database.execute(
            f"CREATE TEMP TABLE cells AS FROM {parquet.SOURCE} AS file({', '.join(columns)})", file
        )
        kinds = [row[2] for row in self._database.execute("FROM pragma_table_info('cells')").fetchall()]
        flat = []
        for name, column, kind in zip(names, columns, kinds, strict=True):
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
        self._has_long_minus, self._is_wide = "−" in grid.marks, width > _WIDE
        self._has_code_mark = CODE_MARK in grid.marks
        columns = self._load_lists(grid, width) if self._is_wide else self._load_columns(grid, width)
        grid.body.unlink()
        self.passed.update(grid.passed)
        self.lines = grid.lines + grid.passed.total()
        if self._count() != grid.lines:
            self.lines -= self._line_breaks_in_cells(
                grid, ["array_to_string(line_cells, '')"] if self._is_wide else columns
            )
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
        self._leave_out_empty_rows(["list_any_value(line_cells)"] if self._is_wide else columns)
        self._leave_out_footer(grid.last, [key(name) or name for name in names])

    def _load_columns(self, grid: Grid, width: int) -> list[str]:
        columns = [f"c{place}" for place in range(width)]
        is_padded = grid.marks & {" ", grid.dialect["quote"], NOT_ASCII}
        cells = "nullif(trim(COLUMNS('.*')), '') AS '\\0'" if is_padded else "*"
        self._database.execute(
            f"CREATE TEMP TABLE cells AS SELECT {cells} FROM read_csv("
            f"$path, {_AS_TEXT}, columns = $columns, sep = $sep, quote = $quote, escape = $escape)",
            {
                "path": glob.escape(str(grid.body)),
                "columns": dict.fromkeys(columns, "VARCHAR"),
                "longest": max(2_000_000, 100 * len(columns)),
                **grid.dialect,
            },
        )
        return columns

    def _load_lists(self, grid: Grid, width: int) -> list[str]:
        separator, quote, escape = (grid.dialect[part] for part in ("sep", "quote", "escape"))
        self._database.execute("CREATE TEMP TABLE cells (line_cells VARCHAR[])")
        with grid.body.open(encoding="utf-8", newline="\n") as file:
            rows = csv.reader(
                file,
                delimiter=separator,
                quotechar=quote,
                escapechar=None if escape == quote else escape,
                skipinitialspace=True,
            )
            for block in blocks(grid.lines, 4 * width):
                # Text never holds a zero byte, so that can part the cells.
                self._database.execute(
                    "INSERT INTO cells SELECT [nullif(trim(c), '') FOR c IN string_split(line, chr(0))] "
                    "FROM unnest($1::VARCHAR[]) AS lines(line)",
                    [list(map("\0".join, islice(rows, block.stop - block.start)))],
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
        sums = np.array([(np.nansum(c[:-1]), c[-1]) for c in self._each(_NUMBER, names[-3:]).values()])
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
        [abs(rough_number(r[place]) or 0) for r in (row, *above) if len(r) > place]
        for place in range(len(row[:9]))
    )
    return any(own > 1.5 * max(others, default=0) for own, *others in sizes)


@contextmanager
def open_cells(path: Path, options: TableOptions) -> Iterator[Cells]:
    import duckdb

    try:
        with room_for(Path(gettempdir())), ExitStack() as held:
            scratch, grid = Path(held.enter_context(TemporaryDirectory())), None
            if ending(path) in PARQUET:
                refuse_if_large(path, path.stat().st_size)
            else:
                grid = find_grid(text_blocks(path, options.encoding), path, options.header, scratch / "body")
            database = held.enter_context(database_for(grid.body if grid else path, scratch))
            yield Cells(path, database, grid, options)
    except (duckdb.Error, csv.Error) as error:
        raise DataError(f"{path} can't be read as a table: {str(error).splitlines()[0]}") from error
