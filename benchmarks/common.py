"""What the benchmarks share: the data folder, side-by-side timing and tables."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median


def data_folder() -> Path:
    folder = os.environ.get("FUSION_ENGINE_DATA")
    if not folder:
        sys.exit("Set FUSION_ENGINE_DATA to the folder of data sets that docs/results.md describes.")
    return Path(folder)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(*works: Callable[[], object], repeats: int = 15) -> list[float]:
    """Return the median seconds of each, after a warm-up, taking turns so that load hits all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats + 1)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, a row as soon as it is known."""
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
