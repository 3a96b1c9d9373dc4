from typing import NamedTuple

import numpy as np
import pytest
import torch

from fusion_engine.components import Timeline
from fusion_engine.opinion import Opinion


class Recording(NamedTuple):
    opinions: Opinion
    targets: torch.Tensor
    timeline: Timeline

    def accuracy(self, module=None, steps=slice(None)):
        opinions = module.run(self.opinions, self.timeline) if module else self.opinions
        hits = (opinions.weight.argmax(-1) == self.targets).view(len(self.timeline.lengths), -1)
        return hits[:, steps].double().mean().item()


@pytest.fixture
def record():
    """Returns a function from classes (sequences, steps) to a noisy model's opinions about them."""

    def recording(classes, signal=1.8, period_s=1.0, seed=0):
        classes = np.asarray(classes)
        sequence, step = np.indices(classes.shape).reshape(2, -1)
        scores = signal * np.eye(3)[classes.ravel()] + np.random.default_rng(seed).normal(
            size=(classes.size, 3)
        )
        opinions = Opinion.from_evidence(torch.tensor(20 * np.exp(signal * scores), dtype=torch.float32))
        timeline = Timeline.of(sequence, (step * period_s * 1e9).astype(np.int64))
        return Recording(opinions, torch.from_numpy(classes.ravel()), timeline)

    return recording


@pytest.fixture
def steady():
    """The classes of 24 sequences of 60 steps, none of which ever changes."""
    return np.arange(24)[:, None] % 3 + np.zeros(60, int)
