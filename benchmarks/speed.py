"""The speed of fitting and predicting, and how it grows with the data. Name the tables to print."""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean, median, stdev
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import fusion_engine as fe
from benchmarks.common import data_folder, print_table, seconds, side_by_side
from benchmarks.literal import LiteralClassifier
from benchmarks.trust import FILES, arrays, split
from fusion_engine.runtime import LiveFusion

COMMAND = str(Path(sys.executable).with_name("fusion-engine"))
LEARNERS = ("kernel", "network", "auto")
Rows = Iterator[list[str]]


def generated(rows: int, views: int = 3, classes: int = 10) -> tuple[list[np.ndarray], np.ndarray]:
    """Return Gaussian blobs in views that are 64 wide."""
    random, labels = np.random.default_rng(0), np.arange(rows) % classes
    centres = 0.3 * random.standard_normal((views, classes, 64), np.float32)
    return [centre[labels] + random.standard_normal((rows, 64), np.float32) for centre in centres], labels


def fit_rows() -> Rows:
    ratios = []
    for file in FILES:
        train, _ = split(file, 0)
        given = arrays(train), train.targets
        LiteralClassifier(0, epochs=1).fit(*given)
        literal_s = seconds(partial(LiteralClassifier(0).fit, *given))
        fits = (partial(fe.FusionClassifier(learner=name, random_state=0).fit, *given) for name in LEARNERS)
        ours_s = side_by_side(*fits, repeats=3)
        ratios.append([literal_s / own for own in ours_s])
        yield [file, f"{literal_s:.1f} s", *(f"{own:.2f} s, {literal_s / own:.1f}×" for own in ours_s)]
    yield ["Geometric mean", "", *(f"{geometric_mean(column):.1f}×" for column in zip(*ratios, strict=True))]


def plain_network(views: list[np.ndarray], classes: int, batch: int) -> Callable[[], np.ndarray]:
    """The default network's layers and rule in plain torch, with no gate, cross-check or calibration."""
    encoders = [nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 256), nn.ReLU()) for _ in views]
    heads = [nn.Linear(256, classes) for _ in views]
    pseudo = nn.Sequential(nn.Linear(256 * len(views), 64), nn.ReLU(), nn.Linear(64, classes))

    @torch.no_grad()
    def predict() -> np.ndarray:
        results = []
        for inputs in zip(*(torch.from_numpy(view).split(batch) for view in views), strict=True):
            features = [encoder((x - 0.1) / 1.1) for encoder, x in zip(encoders, inputs, strict=True)]
            scores = [head(x) for head, x in zip(heads, features, strict=True)] + [
                pseudo(torch.cat(features, 1))
            ]
            concentration = classes * ((1 + torch.stack(scores).exp() / classes).prod(0) - 1) + 1
            results.append(concentration / concentration.sum(1, keepdim=True))
        return torch.cat(results).numpy()

    return predict


def predict_rows(rows: int = 1_000_000) -> Rows:
    views, labels = generated(rows)
    model = fe.FusionClassifier(learner="network", random_state=0).fit(
        [view[:3000] for view in views], labels[:3000]
    )
    batches = {"all rows at once": rows, "batches of 4,096": 4096}
    plain = [plain_network(views, 10, batch) for batch in batches.values()]
    ours_s, *plain_s = side_by_side(lambda: model.predict_proba(views), *plain, repeats=3)
    for name, theirs_s in zip(batches, plain_s, strict=True):
        yield [name, f"{theirs_s:.2f}", f"{ours_s:.2f}", f"{theirs_s / ours_s:.2f}"]


def sequence_rows(rows: int = 20_000) -> Rows:
    """One long recording whose class changes every 20 rows, against the same rows without a sequence."""
    random, labels = np.random.default_rng(0), np.arange(rows) // 20 % 5
    views = [random.normal(size=(5, 16))[labels] + random.normal(size=(rows, 16)) for _ in range(2)]
    cases: list[dict[str, Any]] = [{}, {"sequence": np.zeros(rows, int), "stamp": np.arange(rows) / 10}]
    for name, settings in {"two epochs of the network": {"train": {"epochs": 2}}, "the default": {}}.items():
        pairs = [(fe.FusionClassifier(random_state=0, **settings), case) for case in cases]
        fits = side_by_side(*(partial(model.fit, views, labels, **case) for model, case in pairs), repeats=1)
        predictions = side_by_side(*(partial(model.predict, views, **case) for model, case in pairs))
        for work, (none, one) in {"Fit": fits, "Predict": predictions}.items():
            yield [f"{work}, {name}", f"{none:.3f}", f"{one:.3f}", f"{one / none:.1f}"]


def epoch_seconds(**shape: int) -> float:
    starts: list[float] = []

    def progress(task: str, done: int, total: int) -> None:
        if (done - 1) % (total // 4) == 0:
            starts.append(time.perf_counter())

    fe.FusionClassifier(folds=1, train={"epochs": 4}).fit(*generated(**shape), progress=progress)
    return median(np.diff(starts[:4]))


def scaling_rows() -> Rows:
    base = {"rows": 8000, "views": 3, "classes": 10}
    base_s = epoch_seconds(**base)
    for key, size in base.items():
        yield [f"{key}: {size} to {10 * size}", f"{epoch_seconds(**{**base, key: 10 * size}) / base_s:.1f}"]


def command(*arguments: Any) -> None:
    subprocess.run([COMMAND, *map(str, arguments)], check=True, capture_output=True)


def interface_timings(views: list[np.ndarray], labels: np.ndarray, folder: Path) -> dict[str, float]:
    store, run, export = folder / "data.zarr", folder / "run", folder / "export"
    model, clusterer = fe.FusionClassifier(random_state=0), fe.FusionClusterer(10, random_state=0)
    works: dict[str, Callable[[], object]] = {
        "`write_store`": lambda: fe.write_store(store, views, labels=labels),
        "`FusionClassifier.fit`": lambda: model.fit(views, labels),
        "`assess`": lambda: model.assess(views),
        "`assess`, one row": lambda: model.assess([view[:1] for view in views]),
        "`FusionClusterer.fit`": lambda: clusterer.fit(views),
        "`fusion-engine inspect`": lambda: command("inspect", store),
        "`fusion-engine run`": lambda: command(
            "run", "pipelines/classify.yaml", "--data", store, "--out", run
        ),
        "`fusion-engine predict`": lambda: command("predict", run, store, "--out", folder / "out.csv"),
        "`fusion-engine evaluate`": lambda: command("evaluate", run, store),
        "`fusion-engine export`": lambda: command("export", run, export),
    }
    timings = {name: seconds(work) for name, work in works.items()}
    live = LiveFusion(export)

    def live_steps() -> None:
        for row in range(1000):
            for name, view in zip(model.model_.specs, views, strict=True):
                live.push(name, view[row], row / 10)
            live.estimate(row / 10)

    return timings | {"`LiveFusion`, 1,000 steps": seconds(live_steps)}


def interface_rows() -> Rows:
    pixels, digits = load_digits(return_X_y=True)
    fe.FusionClassifier(train={"epochs": 1}).fit(pixels, digits)
    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        few = interface_timings(np.array_split(pixels, 3, 1), digits, Path(small))
        many = interface_timings(*generated(100_000), Path(large))
    yield from ([name, f"{few[name]:.3g}", f"{many[name]:.3g}"] for name in few)
    yield ["`fusion-engine --help`", f"{side_by_side(partial(command, '--help'), repeats=9)[0]:.3g}", ""]


def rank_rows() -> Rows:
    run = [
        COMMAND,
        "run",
        "pipelines/classify.yaml",
        "--data",
        str(data_folder() / "mat" / "scene15_mtv.mat"),
    ]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--no-python"]
    for name, prefix in (("One", []), ("Two", launch)):
        scores = []
        for seed in range(3):
            with TemporaryDirectory() as folder:
                arguments = [*prefix, *run, "--seed", str(seed), "--out", f"{folder}/run"]
                subprocess.run(arguments, check=True, capture_output=True)
                scores.append(
                    100 * json.loads(Path(folder, "run/metrics.json").read_bytes())["test"]["accuracy"]
                )
        yield [name, f"{mean(scores):.1f} ± {stdev(scores):.1f}"]


TABLES: dict[str, tuple[list[str], Callable[[], Rows]]] = {
    "interfaces": (["Seconds", "1,797 digits", "100,000 generated rows"], interface_rows),
    "fit": (["Fit", "Literal", *LEARNERS], fit_rows),
    "predict": (["Plain torch takes a million rows in", "Plain, s", "Engine, s", "Ratio"], predict_rows),
    "sequence": (["20,000 generated rows", "No sequence, s", "One sequence, s", "Ratio"], sequence_rows),
    "scaling": (["Ten times the", "Epoch time, ratio"], scaling_rows),
    "ranks": (["Ranks", "Accuracy on scene15_mtv, three seeds"], rank_rows),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    warnings.simplefilter("ignore")
    for table in parser.parse_args().tables:
        header, rows = TABLES[table]
        print_table(header, rows())
