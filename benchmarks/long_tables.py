"""Time and memory to import a generated CSV, and one of ten times the rows: python -m benchmarks.long_tables

Each import runs in a process of its own, whose peak includes about 0.5 GB of libraries.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import print_table

# The columns of numbers, and whether there is a clock.
TABLES = {"samples": (100, False), "narrow": (12, False), "log": (12, True), "wide": (1000, False)}
_DISTINCT_LINES = 10_007


def write_table(file: Path, megabytes: float, width: int, is_timed: bool) -> int:
    """Return the number of rows. Lines are drawn from a stock, since writing numbers is slow."""
    random = np.random.default_rng(0)
    stock = random.normal(size=(min(_DISTINCT_LINES, 10**6 // width), width)).round(4)
    lines = [",".join(map(str, row)) for row in stock.tolist()]
    rows = int(megabytes * 1e6 / (len(lines[0]) + 4 + 10 * is_timed))
    with file.open("w") as text:
        print("time," * is_timed + ",".join(f"s{k % 3}_{k}" for k in range(width)) + ",label", file=text)
        for row, line in enumerate(random.integers(len(lines), size=rows).tolist()):
            text.write(f"{f'{row / 100},' if is_timed else ''}{lines[line]},c{3 * row // rows}\n")
    return rows


def imported(file: Path) -> tuple[float, float]:
    """Return the CPU seconds, and the peak in MB."""
    from fusion_engine.components import registry
    from fusion_engine.components.importing import import_data

    registry()
    start = time.process_time()
    import_data(file, file.with_suffix(".zarr"))
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measured(name: str, megabytes: float) -> list[object]:
    found = []
    for size in (megabytes / 10, megabytes):
        with (
            TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
        ):
            rows = pool.submit(write_table, file := Path(folder, "table.csv"), size, *TABLES[name]).result()
            found.append(pool.submit(imported, file).result())
    (short_s, short_mb), (long_s, long_mb) = found
    return [
        f"{name}: {TABLES[name][0]:,} columns, {rows:,} rows, {megabytes:,.0f} MB",
        f"{short_s:.1f} s, {short_mb:,.0f} MB",
        f"{long_s:.1f} s, {long_mb:,.0f} MB",
        f"{long_s / short_s:.1f}×, {long_mb / short_mb:.2f}×",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"Some of {', '.join(TABLES)}; by default all.")
    parser.add_argument("--megabytes", type=float, default=1000, help="The size of the longer file.")
    options = parser.parse_args()
    rows = (measured(name, options.megabytes) for name in options.tables or TABLES)
    print_table(["Table", "A tenth of it", "All of it", "Time, memory"], rows)


if __name__ == "__main__":
    main()
