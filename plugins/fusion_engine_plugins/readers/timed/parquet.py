"""Lists a Parquet file's columns from its footer. DuckDB's DESCRIBE takes quadratic time in their number."""

import glob
from pathlib import Path
from typing import Any

SOURCE = "read_parquet($1, hive_partitioning = false)"


def columns_of(database: Any, path: Path) -> list[tuple[str, bool]]:
    """Return each column's name, and whether it holds text."""
    query, columns = "SELECT name, type, num_children FROM parquet_schema($1)", []
    entries = iter(database.execute(query, [glob.escape(str(path))]).fetchall()[1:])
    for name, kind, nested in entries:
        columns.append((name, kind == "BYTE_ARRAY"))
        while nested:
            nested += (next(entries)[2] or 0) - 1
    return columns


def first_texts(database: Any, path: Path, rows: int) -> list[tuple[Any, ...]]:
    """Return the first cells of each column of text."""
    places = [f"#{place}" for place, (_, is_text) in enumerate(columns_of(database, path), 1) if is_text]
    query = f"SELECT {', '.join(places or ['NULL'])} FROM {SOURCE} LIMIT {rows}"
    return list(zip(*database.execute(query, [glob.escape(str(path))]).fetchall(), strict=True))
