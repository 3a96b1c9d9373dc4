"""CPU seconds for generated tables of 40 rows and ever more columns: python -m benchmarks.wide_tables

Each is timed in a process of its own, with the libraries loaded and an empty cache.
Parquet has a lower limit, so it needs: --forms parquet --columns 3000 30000
"""

import argparse
import io
import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

from benchmarks.common import print_table
from fusion_engine import FusionClassifier
from fusion_engine.cli import main as command_line

ROWS = 40
NAMINGS: dict[str, Callable[[int], str]] = {
    "one_view": "f_{}".format,
    "many_prefixes": lambda k: f"s{k // 10}_{k % 10}",
    "unrelated": lambda k: f"{k:x}".translate(str.maketrans("0123456789", "ghijkmnopq")) + "t",
    "no_header": str,
    "timed": "f_{}".format,
    "some_text": "f_{}".format,
    "all_text": "f_{}".format,
    "whole_numbers": "f_{}".format,
    "gaps": "f_{}".format,
    "parquet": "f_{}".format,
}
_PIPELINE = Path(__file__).parents[1] / "pipelines/classify.yaml"


def generated(form: str, width: int) -> pd.DataFrame:
    random, classes = np.random.default_rng(0), np.arange(ROWS) // 2 % 2
    values = (random.normal(size=(ROWS, width)) + 0.3 * classes[:, None]).round(3)
    if form == "gaps":
        values[random.random(values.shape) < 0.02] = np.nan
    cells = (3 * values).round().astype(int) if form == "whole_numbers" else values
    if step := {"some_text": 50, "all_text": 1}.get(form):
        cells = cells.astype(object)
        cells[:, ::step] = np.where(values[:, ::step] > 0, "high", "low")
    frame = pd.DataFrame(cells, columns=list(map(NAMINGS[form], range(width)))).infer_objects().copy()
    if form == "timed":
        frame.insert(0, "time", np.arange(ROWS) * 0.5)
    return frame.assign(label=np.array(["a", "b"])[classes])


def command(*arguments: object) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
        if command_line(list(map(str, arguments))):
            raise RuntimeError(said.getvalue())


def prepared(step: str, form: str, width: int, folder: Path) -> Callable[[], object]:
    frame, file = generated(form, width), folder / f"table.{'parquet' if form == 'parquet' else 'csv'}"
    if step == "fit":
        views = {"table": frame.drop(columns=["label", "time"], errors="ignore")}
        return lambda: FusionClassifier(random_state=0).fit(views, frame["label"])
    if form == "parquet":
        duckdb.from_df(frame).write_parquet(str(file))
    else:
        np.savetxt(file, np.vstack([frame.columns, frame])[int(form == "no_header") :], "%s", ",")
    run = partial(command, "run", _PIPELINE, "--data", file, "--out", folder / "run")
    if step == "predict":
        run()
    return {
        "import": partial(command, step, file, folder / "table.zarr"),
        "inspect": partial(command, step, file),
        "run": run,
        "predict": partial(command, step, folder / "run", file),
    }[step]


def cpu_seconds(step: str, form: str, width: int) -> float:
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        os.environ["FUSION_ENGINE_CACHE"] = f"{folder}/cache"
        work = prepared(step, form, width, Path(folder))
        start = time.process_time()
        work()
        return time.process_time() - start


def _warm_then_timed(step: str, form: str, width: int) -> float:
    cpu_seconds(step, form, 100)
    return cpu_seconds(step, form, width)


def measured(step: str, form: str, widths: list[int]) -> list[str]:
    times = []
    for width in widths:
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            times.append(pool.submit(_warm_then_timed, step, form, width).result())
    ratios = ", ".join(f"{wider / narrower:.1f}×" for narrower, wider in pairwise(times))
    return [step, form, *(f"{seconds:.2f}" for seconds in times), ratios]


def main() -> None:
    steps = ["import", "inspect", "run", "predict", "fit"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--forms", nargs="+", choices=list(NAMINGS), default=list(NAMINGS)[:-1])
    parser.add_argument("--columns", nargs="+", type=int, default=[1000, 10_000, 100_000])
    options = parser.parse_args()
    rows = (measured(step, form, options.columns) for step in options.steps for form in options.forms)
    print_table(["Step", "Table", *(f"{width:,}" for width in options.columns), "Growth"], rows)


if __name__ == "__main__":
    main()
