"""The 36-point grid on Scene15 as one `sweep` command, against 36 `run` commands. It takes some minutes.

python -m benchmarks.sweep
"""

import csv
import json
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import data_folder, print_table, seconds
from fusion_engine.pipeline.loading import load_pipeline

GRID = Path(__file__).parents[1] / "pipelines" / "paper" / "grid.yaml"


def timed(command: str, out: Path, *options: str) -> float:
    """Return the seconds that a command takes, with one seed. Both sides share one cache of imports."""
    program = [sys.executable, "-c", "import sys, fusion_engine.cli; sys.exit(fusion_engine.cli.main())"]
    shared = ["--data", str(data_folder() / "mat" / "scene15_mtv.mat"), "--cache", str(out.parent / "cache")]
    shared += ["--set", f"extends={GRID.with_name('method.yaml')}"]
    line = [*program, command, str(GRID), *shared, "--seed", "0", "--out", str(out), *options]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def main() -> None:
    sweep = load_pipeline(GRID).sweep
    assert sweep is not None
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        timed("run", folder / "warm-up")
        together, apart, accuracies = timed("sweep", folder / "sweep"), 0.0, []
        for number, values in enumerate(product(*sweep.grid.values())):
            sets = [f"--set={key}={value}" for key, value in zip(sweep.grid, values, strict=True)]
            apart += timed("run", folder / str(number), *sets)
            accuracies.append(
                json.loads((folder / str(number) / "metrics.json").read_bytes())["test"]["accuracy"]
            )
        with (folder / "sweep" / "results.csv").open(encoding="utf-8") as file:
            same = [float(line["test.accuracy"]) for line in csv.DictReader(file)] == accuracies
    row = [f"{apart:.0f} s", f"{together:.0f} s", f"{apart / together:.1f}×", "yes" if same else "no"]
    print_table([f"{len(accuracies)} runs", "One sweep", "Ratio", "Same accuracies"], [row])


if __name__ == "__main__":
    main()
