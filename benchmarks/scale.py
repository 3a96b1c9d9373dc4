"""Memory and time to import, train and predict at two sizes, ten times apart: python -m benchmarks.scale

The scans are generated, and the larger store is over 5 GB. Each step runs in a process of its own.
A small convolutional network trains for one epoch, so that every frame streams from the store.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import print_table

STEPS = ("import", "train", "predict")
ENCODER = {"name": "unet", "size": 16, "channels": 4, "levels": 1}


def write_scans(folder: Path, count: int) -> None:
    """Link the generated rooms under new names until there are `count` scans of five frames."""
    from fusion_engine import create

    create("reader", "scannet").write_sample(folder / "rooms")
    rooms = sorted((folder / "rooms/scans").iterdir())
    (folder / "scans").mkdir()
    for number in range(count):
        for file in rooms[number % len(rooms)].iterdir():
            os.link(file, folder / "scans" / f"scene{number:05}_00{file.suffix}")


def run_step(step: str, folder: Path) -> None:
    import fusion_engine as fe
    from fusion_engine.components.importing import import_data

    if step == "import":
        import_data(folder / "scans", folder / "store", {"name": "scannet", "every": 1})
    elif step == "train":
        views = {"rgb": {"encoder": ENCODER}, "depth": {"encoder": ENCODER}}
        model = fe.FusionClassifier(views=views, train={"epochs": 1, "batch_size": 32}, random_state=0)
        model.fit(fe.open_store(folder / "store")).save(folder / "model")
    else:
        fe.load(folder / "model").predict(fe.open_store(folder / "store"))


def measure(step: str, folder: Path, scans: int) -> dict[str, float]:
    """Return a step's seconds and peak megabytes. The parent stays small: a child's peak starts at it."""
    command = [
        sys.executable,
        "-m",
        "benchmarks.scale",
        f"--step={step}",
        f"--folder={folder}",
        f"--scans={scans}",
    ]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def report_step(step: str, folder: Path, scans: int) -> None:
    # Start-up is left out of the time, where it would flatter the ratio.
    for module in (
        "zarr",
        "fusion_engine.estimators.classifier" if step in STEPS[1:] else "fusion_engine.components",
    ):
        import_module(module)
    start = time.perf_counter()
    if step == "generate":
        write_scans(folder, scans)
    else:
        run_step(step, folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps({"seconds": time.perf_counter() - start, "megabytes": peak}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=320, help="scans in the smaller store")
    parser.add_argument("--folder", type=Path, help="where to work; by default the temporary folder")
    parser.add_argument("--step", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.step:
        report_step(given.step, given.folder, given.scans)
        return
    results, gigabytes = [], []
    for scans in (given.scans, 10 * given.scans):
        with TemporaryDirectory(dir=given.folder) as temporary:
            results.append({step: measure(step, Path(temporary), scans) for step in ("generate", *STEPS)})
            gigabytes.append(sum(file.stat().st_size for file in Path(temporary, "store").rglob("*")) / 1e9)
    small, large = (f"{size:.2f} GB" for size in gigabytes)
    rows = []
    for step in STEPS:
        (low_s, low_mb), (high_s, high_mb) = (result[step].values() for result in results)
        memory = [f"{low_mb:.0f}", f"{high_mb:.0f}", f"{high_mb / low_mb - 1:+.0%}"]
        rows.append([step, *memory, f"{low_s:.1f}", f"{high_s:.1f}", f"{high_s / low_s:.1f}x"])
    print_table(["Step", f"Peak MB, {small}", large, "Growth", f"Seconds, {small}", large, "Ratio"], rows)


if __name__ == "__main__":
    main()
