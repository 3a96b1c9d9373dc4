"""The DuckDB in which a table's cells wait. A large table has its own, which keeps most of them on disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_LARGE_BYTES, _MEMORY_MB = 2 << 20, 96
_SETTINGS = {"threads": 1, "autoinstall_known_extensions": False}


class Database:
    def __init__(self, connection: Any, memory_mb: int | None) -> None:
        self._connection, self._memory_mb = connection, memory_mb

    def execute(self, query: str, parameters: Any = ()) -> Any:
        """DuckDB needs some memory for each column, so its allowance grows until the query fits."""
        import duckdb

        while True:
            try:
                return self._connection.execute(query, parameters)
            except duckdb.OutOfMemoryException as error:
                if self._memory_mb is None or self._memory_mb > 16_000 or "max_temp_directory" in str(error):
                    raise
                self.allow(2 * self._memory_mb)

    def allow(self, memory_mb: int) -> None:
        if self._memory_mb is not None and memory_mb > self._memory_mb:
            self._memory_mb = memory_mb
            self._connection.execute(f"SET memory_limit = '{memory_mb}MB'")


@cache
def _shared(process: int) -> Any:
    """Opening one takes longer than reading a small table. Each table has a cursor, and is private to it."""
    import duckdb

    return duckdb.connect(config={**_SETTINGS, "temp_directory": ""})


@contextmanager
def database_for(file: Path, scratch: Path) -> Iterator[Database]:
    import duckdb

    is_large = file.stat().st_size > _LARGE_BYTES
    own: Any = {**_SETTINGS, "temp_directory": str(scratch / "cells"), "memory_limit": f"{_MEMORY_MB}MB"}
    with duckdb.connect(config=own) if is_large else _shared(os.getpid()).cursor() as connection:
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield Database(connection, _MEMORY_MB if is_large else None)
