"""An epoch of images from S3, with 20 ms added to each request, against the disk: python -m benchmarks.s3

The server is SeaweedFS on this machine (`.ci/tools` installs it), so it shares the reader's cores.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import fusion_engine as fe
from benchmarks import s3_server
from benchmarks.common import print_table, side_by_side
from fusion_engine.components.importing import import_data
from fusion_engine.data.batches import Batches
from fusion_engine.data.dataset import Dataset

SIDE, BATCH, DELAY_S = 256, 32, 0.02
PACES = (200, 500, 1675)


def generated_pairs(path: Path, samples: int) -> Dataset:
    random = np.random.default_rng(0)
    rgb = random.integers(0, 256, (samples, SIDE, SIDE, 3), np.uint8)
    depth = random.integers(500, 5000, (samples, SIDE, SIDE), np.uint16)
    return fe.write_store(path, {"rgb": rgb, "depth": depth}, np.arange(samples) % 4)


def fine_tuning_rate(store: Dataset) -> float:
    """Return the samples a second of a fit's second epoch, with the validation before it."""
    steps: dict[int, float] = {}

    def progress(task: str, done: int, total: int) -> None:
        if task == "Training":
            steps.setdefault(done, time.perf_counter())

    encoder = {"name": "timm", "model": "resnet18", "pretrained": False, "size": 32}
    train = {"epochs": 2, "batch_size": BATCH}
    views = {name: {"encoder": encoder} for name in store.views}
    fe.FusionClassifier(views=views, train=train, random_state=0).fit(store, progress=progress)
    return BATCH * (len(steps) // 2) / (steps[len(steps)] - steps[len(steps) // 2])


def paced_epoch(store: Dataset, samples_per_s: float) -> None:
    """Read as training does. Each step only waits, as it does for a GPU."""
    for _ in Batches([*store.views.values()], torch.device("cpu")).shuffled(BATCH, len(store) // BATCH, 0):
        time.sleep(BATCH / samples_per_s)


def rates(local: Dataset, remote: Dataset, with_fit: bool) -> Iterator[tuple[str, float, float]]:
    for pace in (*PACES, np.inf):
        near, far = side_by_side(*(partial(paced_epoch, store, pace) for store in (local, remote)), repeats=3)
        step = f"Waits, as for a GPU at {pace:,} a second" if pace < np.inf else "None: reading alone"
        yield step, len(local) / near, len(local) / far
    if with_fit:
        # One epoch's rate varies by a quarter, so the two take turns.
        near, far = np.median([[fine_tuning_rate(store) for store in (local, remote)] for _ in range(5)], 0)
        yield "Fine-tunes two ResNet-18s at 32 pixels", near, far


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1024)
    parser.add_argument("--no-fit", action="store_true", help="Leave out the row that trains.")
    options = parser.parse_args()
    if not s3_server.WEED:
        sys.exit("SeaweedFS is not installed. Run .ci/tools, or put its program `weed` on the PATH.")
    with (
        s3_server.seaweedfs() as port,
        s3_server.delaying(port, DELAY_S) as delayed,
        s3_server.pointed_at(delayed),
        TemporaryDirectory() as folder,
    ):
        local = generated_pairs(Path(folder, "pairs.zarr"), options.samples)
        remote = import_data(local.info["path"], f"s3://{s3_server.BUCKET}/pairs.zarr")
        found = rates(local, remote, not options.no_fit)
        print_table(
            ["The step", "Disk, samples/s", "S3", "Share"],
            ([step, f"{near:,.0f}", f"{far:,.0f}", f"{far / near:.0%}"] for step, near, far in found),
        )


if __name__ == "__main__":
    main()
