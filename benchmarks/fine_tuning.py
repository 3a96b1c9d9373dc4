"""Fine-tuning on Washington RGB-D, whose training rows are two videos, against a plain loop.

python -m benchmarks.fine_tuning [engine] [plain] [--seeds 0 1 2 3 4]

A GPU trains ResNet-50s at 224 pixels, and a CPU ResNet-18s at 96. Both sides test on video 2.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.common import data_folder, print_table
from benchmarks.pipelines import PIPELINES
from fusion_engine.components.encoder import encode_images
from fusion_engine.data.batches import Batches
from fusion_engine.data.dataset import TEST
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.pipeline.run import run_pipeline
from fusion_engine.pipeline.steps import open_pipeline_data
from fusion_engine.settings.pipeline import Pipeline
from fusion_engine.training.ranks import choose_device

PLAIN_EPOCHS, PLAIN_LR, BATCH_SIZE = 20, 3e-4, 32


def pipeline_for(seed: int) -> Pipeline:
    """`scannet_kphd.yaml`, on Washington's rows. They are no sequence, so the filter goes."""
    model, size = ("resnet50", 224) if torch.cuda.is_available() else ("resnet18", 96)
    data = load_pipeline(PIPELINES / "washington_rgbd.yaml").data.model_dump(mode="json", exclude_unset=True)
    changes = {"data": data, "data.path": str(data_folder() / "rgbd/washington"), "filter": None}
    changes |= {"data.reader.size": round(size / 0.875), "seed": seed}
    for view in ("rgb", "depth"):
        changes |= {f"views.{view}.encoder.model": model, f"views.{view}.encoder.size": size}
    return load_pipeline(PIPELINES / "scannet_kphd.yaml", changes)


def engine(pipeline: Pipeline, out: Path) -> tuple[float, str]:
    test = run_pipeline(pipeline, out).metrics["test"]
    alone = (
        f"{name} {100 * view['accuracy']:.1f}, {100 * view['status']['unfamiliar']:.1f}% flagged"
        for name, view in test["views"].items()
    )
    return test["accuracy"], "; ".join(alone)


def plain(pipeline: Pipeline, _: Path) -> tuple[float, str]:
    """Cross-entropy on both backbones' features, with the engine's own pixels, crops and precision."""
    torch.manual_seed(pipeline.seed)
    data, device = open_pipeline_data(pipeline), choose_device("auto")
    views = [data.views[name] for name in pipeline.views]
    encoders = nn.ModuleList(pipeline.views[view.spec.name].encoder.build(view.spec) for view in views)
    for encoder in encoders:
        encoder.load_pretrained()
    head = nn.Linear(sum(encoder.width for encoder in encoders), len(data.classes))
    model, targets = nn.ModuleList([encoders, head]).to(device), torch.tensor(data.targets, device=device)
    training, test = (Batches(views, device).load(np.flatnonzero((data.split == TEST) == t)) for t in (0, 1))
    steps = len(training) // BATCH_SIZE
    optimiser = torch.optim.AdamW(model.parameters(), PLAIN_LR, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, PLAIN_EPOCHS * steps)

    def scores(images: list[Tensor]) -> Tensor:
        places = torch.rand(len(images[0]), 2, device=device) if model.training else None
        pairs = zip(encoders, images, strict=True)
        return head(torch.cat([encode_images(each, x, pipeline.train.crop, places) for each, x in pairs], 1))

    for _ in range(PLAIN_EPOCHS):
        for rows in torch.randperm(len(training), device=device).split(BATCH_SIZE)[:steps]:
            batch = training[rows]
            nn.functional.cross_entropy(scores(batch.inputs), targets[batch.rows].long()).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    model.eval()
    with torch.no_grad():
        found = torch.cat([scores(batch.inputs).argmax(1) for batch in test.split(BATCH_SIZE)])
    return float((found == targets[test.rows]).float().mean()), ""


SIDES = {"engine": engine, "plain": plain}


def rows(side: str, seeds: list[int], out: Path) -> Iterator[tuple[object, ...]]:
    found = []
    for seed in seeds:
        began = time.perf_counter()
        accuracy, views = SIDES[side](pipeline_for(seed), out / f"{side}_{seed}")
        found.append(accuracy)
        yield side, seed, f"{100 * accuracy:.1f}", f"{time.perf_counter() - began:.0f}", views
    yield side, "mean", f"{100 * mean(found):.1f}", "", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", default=list(SIDES))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--out", type=Path, help="a folder in which to keep the engine's runs")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        found = (row for side in given.sides for row in rows(side, given.seeds, given.out or Path(scratch)))
        print_table(["Trained by", "Seed", "Accuracy, %", "Seconds", "Each view alone"], found)


if __name__ == "__main__":
    main()
