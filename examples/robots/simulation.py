"""A made-up robot for the examples. Its data is generated, and says nothing of real accuracy.

`python simulation.py export/` trains a model on it, and exports that.
"""

import sys
from pathlib import Path

import numpy as np

GROUNDS = ("asphalt", "grass", "gravel")
WIDTHS = {"vibration": 6, "wheels": 4}
_MEANS = {name: np.random.default_rng(width).normal(size=(3, width)) for name, width in WIDTHS.items()}


def sense(sensor: str, ground: str, random: np.random.Generator) -> np.ndarray:
    """Return one noisy reading of a sensor on this ground."""
    return random.normal(_MEANS[sensor][GROUNDS.index(ground)], 1.0)


def train_and_export(folder: str | Path) -> None:
    """This is the only part that needs torch, and it runs on a workstation."""
    from fusion_engine import FusionClassifier
    from fusion_engine.export import export_model

    random = np.random.default_rng(0)
    drive, tick = np.divmod(np.arange(24 * 60), 60)
    ground = np.array(GROUNDS)[(drive + tick // 30) % len(GROUNDS)]
    views = {name: np.array([sense(name, under, random) for under in ground]) for name in WIDTHS}
    export_model(FusionClassifier(random_state=0).fit(views, ground, sequence=drive, stamp=tick / 10), folder)


if __name__ == "__main__":
    train_and_export(Path(sys.argv[1] if len(sys.argv) > 1 else "export"))
