"""Each learner's time and memory to fit a store and predict it, at sizes ten times apart.

The rows are generated. Each fit runs in a process of its own, and times are CPU seconds.
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.common import print_table


def write(store: Path, rows: int) -> None:
    import fusion_engine as fe
    from benchmarks.speed import generated

    views, labels = generated(rows)
    fe.write_store(store, views, labels=labels)


def measure(store: Path, learner: str) -> tuple[float, float, float]:
    """Return the seconds to fit and to predict, and the peak megabytes."""
    import fusion_engine as fe

    warnings.simplefilter("ignore")
    model, data = fe.FusionClassifier(learner=learner, random_state=0), fe.open_store(store)
    start = time.process_time()
    model.fit(data)
    fitted = time.process_time()
    model.predict(data)
    return (
        fitted - start,
        time.process_time() - fitted,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    )


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """A child's peak memory starts at its parent's, so the parent does nothing itself."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def rows_of(learners: list[str], sizes: list[int]) -> Iterator[list[str]]:
    with TemporaryDirectory() as folder:
        stores = [Path(folder, f"{size}.zarr") for size in sizes]
        for store, size in zip(stores, sizes, strict=True):
            apart(write, store, size)
        for learner in learners:
            found = (apart(measure, store, learner) for store in stores)
            yield [
                learner,
                *(f"{fit:.1f} s, {predict:.1f} s, {peak:,.0f} MB" for fit, predict, peak in found),
            ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", nargs="+", default=["auto", "kernel", "trees"])
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000, 1_000_000])
    given = parser.parse_args()
    header = ["Fit, predict, peak memory", *(f"{size:,} rows" for size in given.rows)]
    print_table(header, rows_of(given.learners, given.rows))
