"""Reads a CSV, TSV or Parquet file into named columns. DuckDB finds the dialect."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine_plugins.readers.timed.options import TableOptions
from fusion_engine_plugins.readers.timed.streams import key, listed

MOST_BYTES = 4 * 10**9
MOST_LIST_VALUES = 4096
_NUMBER_TYPE = re.compile(r"(\w*INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN)(\[\d*\])?")
_ROWS_ABOVE_HEADER = 100
_AS_TEXT = (
    "header = false, all_varchar = true, null_padding = true, strict_mode = false, parallel = false, "
    "sample_size = -1, hive_partitioning = false"
)
_NO_VALUE = re.compile(r"|n/?a|null|none|[-?]|#[\w/]+[!?]?", re.IGNORECASE)
_LOOKS_NUMERIC = re.compile(r"[(+\-−]?\s*[.,]?\d[\d.,\s]*(e[+\-]?\d+)?[)\-%]?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2},\d{3}")
_COMMA_NUMBER = re.compile(r"[+\-−]?\d*,\d+(e[+\-]?\d+)?", re.IGNORECASE)
_KNOWN_HEADING = re.compile(r"time(stamp)?|label|class|recording")


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".parquet", ".pq"))


class Cells:
    """An open table. `names` holds its columns in the form in which names are compared."""

    def __init__(self, path: Path, database: Any, options: TableOptions) -> None:
        self.path, self._database, self._decimal = path, database, options.decimal
        self._numeric: set[str] = set()
        self._first_row = 0
        if path.suffix.lower() in (".parquet", ".pq"):
            self._sql = self._load_parquet()
        else:
            self._sql = self._load_text(options.encoding)
        self.names = list(self._sql)
        loaded = dict.fromkeys(column.partition("[")[0] for column in self._sql.values())
        self._filled = " OR ".join(f"{column} IS NOT NULL" for column in loaded)
        (self.rows,) = self.select(["count(*)"])[0]
        if not self.rows:
            raise DataError(f"{path} has a header but no rows.")

    def select(self, expressions: Sequence[str], parameters: Sequence[Any] = ()) -> list[np.ndarray]:
        """Return an array for each SQL expression over the rows of data. NULL is masked."""
        named = ", ".join(f"{expression} AS e{place}" for place, expression in enumerate(expressions))
        query = f"SELECT {named} FROM cells WHERE rowid >= {self._first_row} AND ({self._filled})"
        return list(self._database.execute(query, parameters).fetchnumpy().values())

    def sql(self, name: str) -> str:
        """Return SQL for a column as text. Users' names never enter a query."""
        return f"trim({self._sql[name]}::VARCHAR)"

    def number_sql(self, name: str) -> str:
        """Return SQL for a column as text that DuckDB takes as a number."""
        if name in self._numeric:
            return self._sql[name]
        text = f"replace({self._sql[name]}::VARCHAR, '−', '-')"
        # Swapping the marks makes a point among decimal commas an error, where it may mean thousands.
        return f"translate({text}, ',.', '.,')" if self._decimal == "," else text

    def texts(self, name: str) -> np.ndarray:
        return np.asarray(self.select([f"coalesce({self.sql(name)}, '')"])[0], dtype=object)

    def where(self, row: int, name: str) -> str:
        return f'{self.path}, column "{name}", row {row + 1} below the header'

    def numbers(self, names: Sequence[str]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """Return the columns of numbers, NaN where empty, and what is wrong in those that have other text."""
        if not names:
            return {}, {}
        columns, problems = {}, {}
        parsed = self.select([f"try_cast({self.number_sql(name)} AS DOUBLE)" for name in names])
        for name, values in zip(names, parsed, strict=True):
            failed = np.flatnonzero(np.ma.getmaskarray(values)).tolist()
            cells = zip(failed, self.texts(name)[failed], strict=True) if len(failed) else ()
            odd = {row: text for row, text in cells if not _NO_VALUE.fullmatch(text)}
            if odd and {text.casefold() for text in odd.values()} <= {"true", "false"}:
                values[list(odd)] = [text.casefold() == "true" for text in odd.values()]
                odd = {}
            meant_as_numbers = len(values) - len(failed) + sum(map(_looks_numeric, odd.values()))
            if 2 * meant_as_numbers < len(values) - len(failed) + len(odd):
                continue
            with np.errstate(over="ignore"):
                columns[name] = np.ma.filled(values, np.nan).astype(np.float32)
            for row, text in list(odd.items())[:1]:
                fix = "Write a plain number, or leave the cell empty."
                if _COMMA_NUMBER.fullmatch(text):
                    fix = 'If that is a decimal comma, set decimal: ",". Else save it without the comma.'
                problems[name] = f'{self.where(row, name)}: "{text[:40]}" is no number. {fix}'
        return columns, problems

    def _load_parquet(self) -> dict[str, str]:
        source = self._database.read_parquet(glob.escape(str(self.path)), hive_partitioning=False)
        names, columns = source.columns, [f"c{place}" for place in range(len(source.columns))]
        source.query("file", f"CREATE TABLE cells AS FROM file AS file({', '.join(columns)})")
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
        self._decimal = None
        return self._named([name for name, _ in flat], [column for _, column in flat])

    def _read_text(self, encoding: str, **dialect: str) -> tuple[list[str], list[tuple[str | None, ...]]]:
        """Load every line as text, and return the columns and the first rows."""
        given = {"encoding": encoding, **dialect}
        self._database.execute(
            "CREATE OR REPLACE TABLE cells AS SELECT nullif(trim(COLUMNS('.*')), '') AS '\\0' "
            f"FROM read_csv($path, {_AS_TEXT}, {', '.join(f'{name} = ${name}' for name in given)})",
            {"path": glob.escape(str(self.path)), **given},
        )
        columns = self._database.table("cells").columns
        return columns, self._database.execute(f"FROM cells LIMIT {_ROWS_ABOVE_HEADER}").fetchall()

    def _load_text(self, encoding: str) -> dict[str, str]:
        columns, top = self._read_text(encoding)
        for separator in ";\t":
            # Decimal commas in every cell outnumber the separators, and leave the header in one piece.
            holding = [row for row in top if any(separator in (cell or "") for cell in row)]
            if 2 * len(holding) > len(top) and any(not any(row[1:]) for row in holding):
                columns, top = self._read_text(encoding, sep=separator)
        header = self._header(top)
        self._first_row = header + 1
        if len(below := top[header + 1 : header + 3]) == 2 and _is_units(*below):
            self._first_row += 1
        sample = [cell for row in top[self._first_row :] for cell in row if cell]
        if self._decimal is None and any(
            _COMMA_NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in sample
        ):
            self._decimal = ","
        for column, name in zip(columns[1:], top[header][1:], strict=True):
            query = f"SELECT min(rowid) - {header} FROM cells WHERE rowid > {header} AND {column} IS NOT NULL"
            if name is None and (row := self._database.execute(query).fetchone()[0]):
                raise DataError(
                    f"{self.path}, row {row} below the header, has a value in a column without a name. "
                    "Name the column, or put quotes round a cell that holds the separator."
                )
        # pandas and R leave the first column, their row numbers, without a name.
        return self._named([top[header][0] or "unnamed", *top[header][1:]], columns)

    def _header(self, top: list[tuple[str | None, ...]]) -> int:
        """Return which row names the columns: titles above it are shorter, and data holds numbers."""
        filled = [sum(cell is not None for cell in row) for row in top]
        if not any(filled):
            raise DataError(f"{self.path} is empty.")
        usual = np.median([count for count in filled if count][-20:])
        candidates = [
            place
            for place, row in enumerate(top)
            if filled[place] >= max(usual - (row[0] is None), 1) and _could_be_names(row)
        ]
        known = [
            place for place in candidates if any(_KNOWN_HEADING.fullmatch(key(c or "")) for c in top[place])
        ]
        if not candidates:
            raise DataError(f"{self.path} has no header that names every column. Add a row of names.")
        return (known or candidates)[0]

    def _named(self, names: Sequence[str | None], columns: list[str]) -> dict[str, str]:
        keys = [key(name) or name for name in names if name]
        if len(set(keys)) < len(keys):
            twice = sorted({name for name in keys if keys.count(name) > 1})
            raise DataError(f"{self.path} has several columns named {listed(twice)}. Give each its own name.")
        self.headings = dict(zip(keys, filter(None, names), strict=True))
        return dict(zip(keys, (c for c, name in zip(columns, names, strict=True) if name), strict=True))


def _looks_numeric(cell: str) -> bool:
    return bool(_LOOKS_NUMERIC.fullmatch(cell))


def _could_be_names(row: tuple[str | None, ...]) -> bool:
    """Columns may be numbered, as pandas saves an array, or named by wavelength beside a label."""
    numbers = [cell for cell in row if cell and _looks_numeric(cell)]
    counted = len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]
    return not numbers or counted or any(_KNOWN_HEADING.fullmatch(key(cell or "")) for cell in row)


def _is_units(row: tuple[str | None, ...], following: tuple[str | None, ...]) -> bool:
    over_numbers = [
        cell for cell, below in zip(row, following, strict=True) if below and _looks_numeric(below)
    ]
    return any(cell and cell.casefold() not in ("nan", "na", "n/a") for cell in over_numbers) and not any(
        cell and (_looks_numeric(cell) or cell[0].isdigit()) and "/s" not in cell for cell in row
    )


@contextmanager
def open_cells(path: Path, options: TableOptions) -> Iterator[Cells]:
    import duckdb

    if (size := path.stat().st_size) > MOST_BYTES:
        raise DataError(f"{path} has {size / 1e9:.1f} GB, and a table may have 4. Split it into several.")
    config: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
    try:
        with duckdb.connect(config=config) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield Cells(path, database, options)
    except duckdb.Error as error:
        if re.search("unicode|encod", str(error).replace(str(path), "").split("Possible")[0], re.IGNORECASE):
            raise DataError(
                f"{path} is not {options.encoding} text. Save it as UTF-8, or set encoding."
            ) from error
        raise DataError(f"{path} can't be read as a table: {str(error).splitlines()[0]}") from error
