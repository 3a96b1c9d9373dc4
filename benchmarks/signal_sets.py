"""Sets of windows along sequences, such as the four of raw signals, and their folds by `group % 3`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.common import data_folder
from fusion_engine import FusionClassifier

NAMES = ("hapt", "husky", "hydraulic", "sports")
FOLDS = 3


@dataclass(frozen=True)
class Windows:
    """N windows of each view, with their labels and origins. `stamp` is in seconds."""

    views: dict[str, np.ndarray]
    y: np.ndarray
    sequence: np.ndarray
    stamp: np.ndarray
    group: np.ndarray

    @classmethod
    def load(cls, name: str, folder: str = "signals") -> "Windows":
        with np.load(data_folder() / folder / f"{name}.npz") as arrays:
            views = {key.removeprefix("view_"): arrays[key] for key in arrays if key.startswith("view_")}
            return cls(views, *(arrays[key] for key in ("y", "sequence", "stamp", "group")))

    def take(self, rows: np.ndarray) -> "Windows":
        views = {name: view[rows] for name, view in self.views.items()}
        return Windows(views, self.y[rows], self.sequence[rows], self.stamp[rows], self.group[rows])

    def followed_by(self, other: "Windows") -> "Windows":
        views = {name: np.concatenate([view, other.views[name]]) for name, view in self.views.items()}
        keys = ("y", "sequence", "stamp", "group")
        return Windows(views, *(np.concatenate([getattr(x, key) for x in (self, other)]) for key in keys))

    def folds(self, count: int = FOLDS) -> Iterator[tuple["Windows", "Windows"]]:
        """Yield each fold's training and test windows."""
        for fold in range(count):
            yield self.take(self.group % count != fold), self.take(self.group % count == fold)

    @property
    def along(self) -> dict[str, np.ndarray]:
        """The keywords that put the windows in their sequences."""
        return {"sequence": self.sequence, "stamp": self.stamp}

    def fit(self, **settings: Any) -> FusionClassifier:
        model = FusionClassifier(**{"random_state": 0, **settings})
        return model.fit(self.views, self.y, groups=self.group, **self.along)
