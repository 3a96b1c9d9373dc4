"""Small generated data sets for tests."""

import numpy as np
import torch

from fusion_engine.components import Examples
from fusion_engine.components.job import Job
from fusion_engine.data.arrays import as_dataset

TINY_BACKBONE = {"name": "torchvision", "model": "resnet18", "pretrained": False, "size": 32}


def blobs(rows=300, classes=3, widths=(6, 5, 4), spread=1.0, seed=0):
    """Return views named a, b, c, ... in which each class is a Gaussian blob, and the labels.

    The blobs are the same for every seed, so another seed gives test rows.
    """
    labels = np.arange(rows) % classes
    centres, noise = np.random.default_rng(99), np.random.default_rng(seed)
    views = {
        chr(97 + index): centres.normal(size=(classes, width))[labels]
        + spread * noise.normal(size=(rows, width))
        for index, width in enumerate(widths)
    }
    return views, labels


def pictures(rows=48, classes=2, side=36, seed=0):
    """Return a colour and a depth view whose tint and slope tell the class, and the labels."""
    labels = np.arange(rows) % classes
    random = np.random.default_rng(seed)
    colour = random.integers(0, 60, (rows, side, side, 3)) + 150 * np.eye(3)[labels % 3][:, None, None]
    slope = (2 * labels[:, None, None] - 1) * 10 * np.arange(side)
    depth = 2000 + slope + random.integers(0, 20, (rows, side, side))
    return {"rgb": colour.astype(np.uint8), "depth": depth.astype(np.uint16)}, labels


def without(views, *names):
    return {name: values for name, values in views.items() if name not in names}


def examples_of(views, targets):
    """Return whole views as a learner is given them."""
    return Examples(list(as_dataset(views).views.values()), np.asarray(targets), Job(torch.device("cpu"), 0))
