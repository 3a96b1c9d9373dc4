"""The live runtime: a step against the literal one, a million steps, and a cold start on a robot's Python.

python -m benchmarks.live [--python /usr/bin/python3.10] [--steps 1000000]

The interpreter must be one that can make a virtual environment, and pip must reach an index.
A million steps take a few minutes.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from filterpy.kalman import KalmanFilter

import fusion_engine as fe
from benchmarks.common import data_folder, print_table
from benchmarks.pairwise import pairwise_dempster
from fusion_engine.export import export_model
from fusion_engine.runtime import LiveFusion

Step = Callable[[dict[str, np.ndarray], float], object]

# Linux counts a parent's memory in a child's ru_maxrss, but not in its VmHWM.
COLD_START = """
import json, sys, time
from fusion_engine.runtime import LiveFusion
import numpy as np
live = LiveFusion(".")
for name, row in json.loads(sys.argv[1]).items():
    live.push(name, row, 0.0)
assert not live.estimate(0.0).abstain
peak_kb = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([time.time(), int(peak_kb) / 1000, sys.version.split()[0], np.__version__]))
"""


def literal_step(estimator: Any) -> Step:
    """The same trained network in eager torch, pairwise Dempster, then filterpy; no gate or calibration."""
    network, classes = estimator.model_.network, len(estimator.classes_)
    kalman = KalmanFilter(classes, classes)
    kalman.x, kalman.H, kalman.Q = np.zeros(classes), np.eye(classes), 0.01 * np.eye(classes)

    @torch.no_grad()
    def step(readings: dict[str, np.ndarray], stamp: float) -> int:
        rows = [torch.from_numpy(reading)[None] for reading in readings.values()]
        features = [
            encoder(encoder.prepare(row)) for encoder, row in zip(network.encoders, rows, strict=True)
        ]
        opinions = [head(x) + 1 for head, x in zip(network.heads, features, strict=True)]
        fused = pairwise_dempster([*opinions, network.pseudo_head(torch.cat(features, 1)) + 1])
        kalman.predict()
        kalman.update(((fused - 1) / fused.sum())[0].numpy())
        return int(kalman.x.argmax())

    return step


def eager_step(estimator: Any) -> Step:
    """All that the live step computes, in eager torch: gate, cross-check and calibration too."""
    model, state = estimator.model_, [estimator.model_.filter.start(1)]

    @torch.no_grad()
    def step(readings: dict[str, np.ndarray], stamp: float) -> int:
        fusion = model.fuse([torch.from_numpy(row)[None] for row in readings.values()], torch.ones(4, 1))
        state[0], opinion = model.filter.step(state[0], fusion.fused, torch.ones(1))
        return int(model.trust.answer(opinion, fusion.usable, True)["probability"].argmax())

    return step


def live_step(live: LiveFusion) -> Step:
    def step(readings: dict[str, np.ndarray], stamp: float) -> object:
        for name, reading in readings.items():
            live.push(name, reading, stamp)
        return live.estimate(stamp).label

    return step


def without_first(step: Step) -> Step:
    return lambda readings, stamp: step(dict(list(readings.items())[1:]), stamp)


def step_times_us(steps: list[Step], rows: list[dict[str, np.ndarray]], turn: int = 100) -> np.ndarray:
    """Return (steps, rows) microseconds, after a warm-up. The steps take turns, so that load hits both."""
    times = np.zeros((len(steps), len(rows)))
    for first in range(0, len(rows), turn):
        for which, step in enumerate(steps):
            for index in range(first, min(first + turn, len(rows))):
                began = time.perf_counter()
                step(rows[index], float(index))
                times[which, index] = time.perf_counter() - began
    return 1e6 * times[:, turn:]


def largest_gap_to_batch(
    estimator: Any, folder: Path, views: dict[str, np.ndarray], **when: np.ndarray
) -> float:
    live, found = LiveFusion(folder), []
    for row, stamp in enumerate(when["stamp"]):
        if row and when["sequence"][row] != when["sequence"][row - 1]:
            live.reset()
        for name, view in views.items():
            live.push(name, view[row], stamp)
        found.append(live.estimate(stamp).probability)
    return float(np.abs(np.array(found) - estimator.predict_proba(views, **when)).max())


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def soak(live: LiveFusion, rows: list[dict[str, np.ndarray]], steps: int) -> tuple[int, float]:
    """Return the answers that weren't finite, and the MB gained after the first tenth of the steps."""
    random, broken, settled_mb = np.random.default_rng(0), 0, 0.0
    for step in range(steps):
        if step % 20 == 0:
            awake = [name for name in rows[0] if random.random() < 0.7]
        if step == steps // 10:
            settled_mb = resident_mb()
        for name in awake:
            live.push(name, rows[step % len(rows)][name], float(step))
        answer = live.estimate(float(step))
        broken += not np.isfinite(answer.probability.sum() + answer.uncertainty + answer.conflict)
    return broken, resident_mb() - settled_mb


def cold_start(python: str, folder: Path, row: dict[str, np.ndarray]) -> list[Any]:
    """Return the seconds to a first estimate, the peak MB, and the versions, in a new environment."""
    robot = folder.with_name("robot")
    subprocess.run([python, "-m", "venv", robot], check=True)
    subprocess.run([robot / "bin/pip", "install", "-qq", "numpy<2", "onnxruntime"], check=True)
    command = [robot / "bin/python", "-c", COLD_START, json.dumps({k: v.tolist() for k, v in row.items()})]
    began = time.time()
    ended, *facts = json.loads(subprocess.check_output(command, cwd=folder))
    return [ended - began, *facts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="The robot's interpreter; '' to skip.")
    parser.add_argument("--steps", type=int, default=1_000_000)
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    data = dict(np.load(data_folder() / "temporal/boreal_terrain.npz"))
    test = data["group"] % 4 == 0
    trained, tested = (
        {k[5:]: v[mask] for k, v in data.items() if k.startswith("view_")} for mask in (~test, test)
    )
    when = {key: data[key] for key in ("sequence", "stamp")}
    estimator, default = (
        fe.FusionClassifier(learner=learner, random_state=0, device="cpu").fit(
            trained, data["y"][~test], **{key: column[~test] for key, column in when.items()}
        )
        for learner in ("network", "auto")
    )
    rows = [{name: view[row] for name, view in tested.items()} for row in range(test.sum())]
    with TemporaryDirectory() as scratch:
        folder, default_folder = Path(scratch, "export"), Path(scratch, "default")
        export_model(estimator, folder)
        export_model(default, default_folder)
        learners = " and ".join(default.model_.learner_names)
        steps = {
            "Literal": literal_step(estimator),
            "LiveFusion": live_step(LiveFusion(folder)),
            f"LiveFusion, the default model: {learners}": live_step(LiveFusion(default_folder)),
            "LiveFusion, a sensor missing": without_first(live_step(LiveFusion(folder))),
            "The whole model in eager torch": eager_step(estimator),
        }
        times = step_times_us(list(steps.values()), 3 * rows)
        medians, p99s = np.median(times, 1), np.percentile(times, 99, 1)
        print_table(
            ["Step, four views", "Median (us)", "p99 (us)", "Ratio"],
            [
                [name, f"{median:.0f}", f"{p99:.0f}", f"{medians[0] / median:.1f}x"]
                for name, median, p99 in zip(steps, medians, p99s, strict=True)
            ],
        )
        times_of_test = {key: column[test] for key, column in when.items()}
        gap = largest_gap_to_batch(estimator, folder, tested, **times_of_test)
        default_gap = largest_gap_to_batch(default, default_folder, tested, **times_of_test)
        broken, gained_mb = soak(LiveFusion(folder), rows, given.steps)
        results = [
            ["The default model's step, in network steps", f"{medians[2] / medians[1]:.2f}"],
            ["Live against batch: network; default", f"{gap:.1e}; {default_gap:.1e}"],
            [f"{given.steps:,} steps, sensors dropping out", f"{broken} NaN, {gained_mb:+.2f} MB"],
        ]
        if given.python:
            seconds, peak_mb, python, numpy = cold_start(given.python, folder, rows[0])
            results.append(
                [
                    f"Cold start, Python {python}, numpy {numpy}",
                    f"{seconds:.2f} s, {peak_mb:.0f} MB",
                ]
            )
        print_table(["Check", "Measured"], results)


if __name__ == "__main__":
    main()
