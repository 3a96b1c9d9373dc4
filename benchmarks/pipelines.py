"""The shipped pipelines, through the command line: python -m benchmarks.pipelines [PART ...]

Parts: help, features, scannet, washington, table. The first Washington run encodes about 2,800 images.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.common import data_folder, print_table, seconds, side_by_side
from fusion_engine.basics.assessment import Assessment
from fusion_engine.cli.console import percent
from fusion_engine.data.arrays import as_dataset
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.pipeline.predictions import save_predictions
from fusion_engine.pipeline.run import run_pipeline

PIPELINES = Path(__file__).parents[1] / "pipelines"
COMMAND = Path(sys.executable).with_name("fusion-engine")
FEATURE_FILES = ("handwritten", "scene15_mtv", "PIE_face_10")
SEEDS = range(5)
Rows = Iterator[tuple[str, str]]


def run(pipeline: str, **overrides: Any) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        settings = load_pipeline(PIPELINES / f"{pipeline}.yaml", overrides)
        return run_pipeline(settings, Path(scratch, "run")).metrics


def help_time() -> Rows:
    (taken,) = side_by_side(lambda: subprocess.run([COMMAND, "--help"], capture_output=True, check=True))
    yield "`--help`", f"{taken:.2f} s"


def features() -> Rows:
    for name in FEATURE_FILES:
        changes = {"data.path": str(data_folder() / f"mat/{name}.mat"), "evaluate.corruptions": []}
        scores = [run("classify", seed=seed, **changes)["test"]["accuracy"] for seed in SEEDS]
        each = ", ".join(map(percent, scores))
        yield f"classify.yaml on {name}, seeds 0-4", f"{percent(mean(scores))} ({each})"


def scannet() -> Rows:
    """From an empty cache, and with the interpreter's start, as a new user has it."""
    with TemporaryDirectory() as scratch:
        command: list[Any] = [
            COMMAND,
            "run",
            PIPELINES / "scannet_kphd.yaml",
            "--json",
            "--out",
            f"{scratch}/run",
        ]
        start, environment = time.perf_counter(), os.environ | {"FUSION_ENGINE_CACHE": f"{scratch}/cache"}
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout
        yield "scannet_kphd.yaml on generated rooms", f"{time.perf_counter() - start:.0f} s"
    test = json.loads(printed)["test"]
    beaten = all(test["fused"]["accuracy"] > view["accuracy"] for view in test["views"].values())
    yield "There, fused beats each view", "yes" if beaten else "no"


def washington() -> Rows:
    faults = ("black", "noise", "static")
    broken = [{"name": "broken_sensor", "views": ["rgb"], "fault": fault} for fault in faults]
    corruptions = [{"name": "missing_views", "views": ["rgb"], "rate": 1}, *broken]
    changes = {"data.path": str(data_folder() / "rgbd/washington"), "evaluate.corruptions": corruptions}
    metrics = run("washington_rgbd", **changes)
    test, (_, unplugged, *spoilt) = metrics["test"], metrics["corruptions"]
    alone = ", ".join(f"{name} {percent(view['accuracy'])}" for name, view in test["views"].items())
    yield "Washington RGB-D, gate on", f"{percent(test['accuracy'])} ({alone})"
    yield "Healthy colour frames flagged", percent(test["views"]["rgb"]["status"]["unfamiliar"])
    yield "Colour unplugged", percent(unplugged["accuracy"])
    for fault, scores in zip(faults, spoilt, strict=True):
        flagged = percent(scores["views"]["rgb"]["status"]["unfamiliar"])
        yield f"Colour fault `{fault}`", f"{percent(scores['accuracy'])}, {flagged} flagged"


def table() -> Rows:
    rows, classes = 1_000_000, np.array([f"class {index}" for index in range(10)])
    probability = np.random.default_rng(0).dirichlet(np.ones(len(classes)), rows).astype(np.float32)
    label, doubt = classes[probability.argmax(1)], 1 - probability.max(1)
    status = {name: np.array(["ok"], object).repeat(rows) for name in "abc"}
    answers = Assessment(label, probability, doubt, doubt, doubt > 0.8, probability > 0.1, status, classes)
    data = as_dataset({"a": probability}, label)
    with TemporaryDirectory() as scratch:
        taken = seconds(lambda: save_predictions(Path(scratch, "p.csv"), answers, data, np.arange(rows)))
    yield "predictions.csv: a million generated rows, 10 classes", f"{taken:.1f} s"


PARTS = {
    "help": help_time,
    "features": features,
    "scannet": scannet,
    "washington": washington,
    "table": table,
}

if __name__ == "__main__":
    print_table(["What", "Measured"], (row for part in sys.argv[1:] or PARTS for row in PARTS[part]()))
