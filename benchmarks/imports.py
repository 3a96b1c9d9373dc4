"""How long tables and bags take to import. The tables are generated; the recordings are real.

python -m benchmarks.imports
"""

import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.common import data_folder, print_table
from fusion_engine.components.importing import import_data

REAL = ("temporal/raw/boreal", "temporal/raw/phone_watch", "bags/ros1_husky/test1.bag", "bags/ros2_mcap_car")


def generated(folder: Path) -> dict[str, Path]:
    random = np.random.default_rng(0)

    def table(rows: int, width: int) -> pd.DataFrame:
        values = random.normal(size=(rows, width)).round(4)
        return pd.DataFrame(values, columns=[f"s{k % 3}_{k}" for k in range(width)])

    for number in range(60):
        (file := folder / f"logs/c{number % 3}/r{number}.csv").parent.mkdir(parents=True, exist_ok=True)
        table(500, 6).assign(time=np.arange(500) / 50).to_csv(file, index=False)
    tables = {
        "100 rows of 6": table(100, 6),
        "200,000 rows of 12": table(200_000, 12),
        "500 rows of 600": table(500, 600),
        "40 rows of 1,000": table(40, 1000),
        "40 rows of 10,000": table(40, 10_000),
        "5,000 rows of 100 whole numbers": (table(5000, 100) * 40).round().astype(int),
        "a log of 300,000 lines": table(300_000, 6).assign(time=np.arange(300_000) / 100),
    }
    for name, frame in tables.items():
        frame.assign(label=np.arange(len(frame)) * 3 // len(frame)).to_csv(
            folder / f"{name}.csv", index=False
        )
    return {**{name: folder / f"{name}.csv" for name in tables}, "60 logs of 500 lines": folder / "logs"}


def cpu_seconds(source: Path, store: Path) -> float:
    """Return the least of three tries."""
    times = []
    for _ in range(3):
        start = time.process_time()
        import_data(source, store, overwrite=True)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        sources = generated(Path(scratch)) | {name: data_folder() / name for name in REAL}
        rows = ([name, f"{cpu_seconds(path, Path(scratch, 'store')):.2f}"] for name, path in sources.items())
        print_table(["Source", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
