"""The paper's Table X, five backbones clustering Caltech101-20: `python -m benchmarks.backbones`.

Caltech has no depth, so each backbone's two views are the image in colour and in grey. All are frozen.
"""

import argparse
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.clustering import fitted, images
from benchmarks.common import print_table
from fusion_engine.basics.resizing import resized
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View
from fusion_engine.evaluation.metrics import clustering_accuracy

# Each with the fused CA that the paper reports.
BACKBONES: dict[str, tuple[dict[str, Any], float]] = {
    "ResNet-50": ({"name": "timm", "model": "resnet50"}, 92.59),
    "DenseNet-121": ({"name": "timm", "model": "densenet121"}, 95.99),
    "ViT-S/16": ({"name": "timm", "model": "vit_small_patch16_224"}, 91.05),
    "U-Net": ({"name": "unet"}, 31.11),
    "Mamba": ({"name": "mamba"}, 18.13),
}


@dataclass(frozen=True)
class Greyed:
    colour: View

    def __len__(self) -> int:
        return len(self.colour)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([resized(image, "grey", image.shape) for image in self.colour.read(rows)])


def colour_and_grey() -> Dataset:
    data = images("caltech101_20", 0)
    (colour,) = data.views.values()
    spec = colour.spec.model_copy(update={"name": "grey", "kind": "grey", "shape": colour.spec.shape[:2]})
    grey = View(spec, Greyed(colour), colour.present, f"{colour.fingerprint} in grey")
    return replace(data, views={"colour": colour, "grey": grey})


def table_row(name: str, data: Dataset, size: int, seeds: int) -> list[str]:
    encoder, reported = BACKBONES[name]
    encoder = {**encoder, "frozen": True, **({"size": size} if encoder["name"] == "timm" else {})}
    runs = []
    for seed in range(seeds):
        model, views, targets = fitted(data, seed, views={view: {"encoder": encoder} for view in data.views})
        choices = [*model.assess(views).view_targets.values(), model.labels_]
        runs.append([clustering_accuracy(targets[labels >= 0], labels[labels >= 0]) for labels in choices])
    return [name, *(f"{100 * score:.1f}" for score in np.mean(runs, 0)), str(reported)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224, help="pixels a side, for the pretrained backbones")
    parser.add_argument("--seeds", type=int, default=5)
    arguments, data = parser.parse_args(), colour_and_grey()
    warnings.simplefilter("ignore")
    rows = (table_row(name, data, arguments.size, arguments.seeds) for name in BACKBONES)
    print_table(["Backbone", "Colour", "Grey", "Fused", "Paper, fused"], rows)


if __name__ == "__main__":
    main()
