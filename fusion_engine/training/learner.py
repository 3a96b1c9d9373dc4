"""The network as a learner. Its options are a pipeline's own keys, so it lives in the core."""

from collections.abc import Sequence
from copy import deepcopy
from statistics import median
from typing import Any, ClassVar

from fusion_engine.components import Component, Examples, Fold, Learner, LearnerModule, ViewSpec, hookimpl
from fusion_engine.settings.model import NETWORK, ModelSettings
from fusion_engine.training.loop import train
from fusion_engine.training.network import Branch, EvidenceNetwork

_FEW_ROWS = 20_000


class Network(Learner):
    """KPHD-Net, trained by gradient. Only it trains encoders. `loss`, `head` and `train` are its keys."""

    name: ClassVar[str] = NETWORK

    def build(self, views: Sequence[ViewSpec], classes: int) -> LearnerModule:
        settings = ModelSettings()
        branches = [Branch(view, settings.encoder_for(view.kind), settings.head) for view in views]
        return NetworkModule(branches, classes, settings)

    def suits(self, examples: Examples) -> bool:
        """On an encoder's families of features, a kernel is better and quicker, unless the rows are many."""
        return len(examples) > _FEW_ROWS or not all("families" in view.spec.origin for view in examples.views)


class NetworkModule(EvidenceNetwork, LearnerModule):
    """history: a record for each epoch of the first training. length: the share of the schedule to run."""

    def __init__(self, branches: Sequence[Branch], classes: int, settings: ModelSettings) -> None:
        super().__init__(branches, classes, settings)
        self.history: list[dict[str, Any]] = []
        self.length, self.last_stage = 1.0, "Training"

    def fit(self, examples: Examples) -> None:
        history, _ = train(self, examples, stage=self.last_stage, until=self.length)
        self.history = self.history or history

    def cross_fit(self, examples: Examples, folds: Sequence[Fold]) -> list[LearnerModule]:
        """Each fold's held-out rows choose its epoch, and their median is how long `fit` then trains."""
        modules, lengths = [deepcopy(self) for _ in folds], []
        for number, (module, fold) in enumerate(zip(modules, folds, strict=True), 1):
            stage = f"Fold {number} of {len(folds)}" if len(folds) > 1 else "Training"
            module.history, length = train(module, *map(examples.take, fold), stage=stage)
            lengths.append(length)
        self.history, self.length = modules[0].history, median(lengths)
        self.last_stage = "Training" if len(folds) > 1 else "Training on all rows"
        return list(modules)


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Network]
