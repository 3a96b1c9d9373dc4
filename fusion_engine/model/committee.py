"""Fits a model's learners, each with its opinions of rows that it did not see, and lets `auto` choose."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import Examples, Fold, Learner, LearnerModule, Opinions
from fusion_engine.components.job import seeded
from fusion_engine.model.embedding import Embedding
from fusion_engine.model.features import read_vectors
from fusion_engine.model.folds import Holding
from fusion_engine.model.learners import build_learner, candidates
from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ClassifierSettings
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.trust.appraisal import Appraisal

# A learner is kept if it takes this share from the held-out loss, and this many nats from a row's.
_LEAST_GAIN, _LEAST_NATS = 0.001, 0.0003
# It is fitted at all only if its sketch takes this share, and more nats from all rows than luck would.
_PROMISING_GAIN, _LUCKY_NATS = 0.03, 2.0
# Trees suit categories, and on so few rows they cost little, while their sketch is mostly noise.
_SMALL_TABLE_ROWS = 2000


@dataclass(frozen=True)
class Member:
    """A learner's module, and its opinions of each fold's held-out rows."""

    module: LearnerModule
    folds: list[Opinions]

    @property
    def held_out(self) -> Opinions:
        return _in_turn(self.folds)


class Committee:
    """members: by name, the learners that the model keeps.

    record: for each learner that was considered, its held-out `accuracy` alone, its `share` in the fusion
    once the trust is fitted, and why it was `left_out`. Each is None where it doesn't apply.
    fold_networks: each fold's network, if it trains an encoder of images or series.
    """

    def __init__(
        self,
        settings: ClassifierSettings,
        embedding: Embedding,
        examples: Examples,
        holding: Holding,
        classes: int,
    ) -> None:
        self.settings, self.embedding, self.classes = settings, embedding, classes
        self.examples, self.holding, self.job = examples, holding, examples.job
        self.members: dict[str, Member] = {}
        self.record: dict[str, dict[str, Any]] = {}
        self.fold_networks: list[EvidenceNetwork] = []

    def fit(self) -> None:
        choosing, folds = self.settings.learner == "auto", self.holding.folds
        learners = candidates(self.settings, self.embedding)
        first = next((learner for learner in learners if learner.suits(self.examples)), learners[0])
        for learner in learners:
            reason = self._objection(learner) if choosing and learner is not first else None
            self.record[learner.name] = {"accuracy": None, "share": None, "left_out": reason}
            if reason is None:
                self.members[learner.name] = self._cross_fitted(learner, folds)
        if folds and len(self.members) > 1:
            self._appraise(choosing)
        for member in self.members.values():
            if not folds or (self.holding.refit and not member.module.closed_form):
                with seeded(self.job.seed, self.job.device):
                    member.module.fit(self.examples)

    def _objection(self, learner: Learner) -> str | None:
        if not learner.suits(self.examples):
            return "it doesn't suit data of this size and sort"
        if not self.holding.folds:
            return "there were no held-out rows to choose on"
        if self.holding.episodes:
            return "the held-out rows lie inside the training groups, which would flatter it"
        has_categories = any("given" in view.spec.origin for view in self.examples.views)
        if (sketch := learner.sketch()) is None or (
            has_categories and len(self.examples) <= _SMALL_TABLE_ROWS
        ):
            return None
        fold = self.holding.folds[0]
        tried = {**self.members, learner.name: self._cross_fitted(sketch, [fold])}
        worth = self._appraisal({name: member.folds[0] for name, member in tried.items()}, fold.held_out)
        loss = worth(list(self.members)).loss
        needed = max(_PROMISING_GAIN * loss, _LUCKY_NATS / len(fold.held_out))
        return None if loss - worth(list(tried)).loss > needed else "a quick trial showed no promise"

    def _cross_fitted(self, learner: Learner, folds: list[Fold]) -> Member:
        with seeded(self.job.seed, self.job.device):
            module = build_learner(learner, self.settings, self.embedding, self.classes)
            for encoder in module.encoders if isinstance(module, EvidenceNetwork) else ():
                encoder.load_pretrained()
            module.to(self.job.device).eval()
            if not folds:
                return Member(module, [])
            modules = module.cross_fit(self.examples, folds)
        if any(embedder.needs_network for embedder in self.embedding):
            self.fold_networks += [own for own in modules if isinstance(own, EvidenceNetwork)]
        pairs = zip(modules, folds, strict=True)
        opinions = [_in_turn(self._opinions(own.eval(), fold)) for own, fold in pairs]
        return Member(module if self.holding.refit or module.closed_form else modules[0], opinions)

    @torch.no_grad()
    def _opinions(self, module: LearnerModule, fold: Fold) -> list[Opinions]:
        network = module if isinstance(module, EvidenceNetwork) else None
        filled, present = read_vectors(self.embedding, network, self.examples.take(fold.held_out))
        vectors = (
            torch.where((has * x.left)[:, None] > 0, x.rows, 0)
            for x, has in zip(filled, present, strict=True)
        )
        return [
            module(list(piece))
            for piece in zip(*(x.split(module.rows_at_once) for x in vectors), strict=True)
        ]

    def _appraise(self, choosing: bool) -> None:
        """Score each learner. If choosing, drop those that add nothing, starting with the last."""
        opinions = {name: member.held_out for name, member in self.members.items()}
        worth = self._appraisal(opinions, self.holding.rows)
        for name in reversed(opinions):
            self.record[name]["accuracy"] = worth([name]).accuracy
            others = [other for other in self.members if other != name]
            if choosing and others:
                loss = worth(list(self.members)).loss
                if worth(others).loss - loss < max(_LEAST_GAIN * loss, _LEAST_NATS):
                    self.record[name]["left_out"] = "it added nothing to the others"
                    del self.members[name]

    @torch.no_grad()
    def _appraisal(self, opinions: dict[str, Opinions], rows: np.ndarray) -> Appraisal:
        held, device = self.examples.take(rows), self.job.device
        present = torch.from_numpy(np.stack([view.present for view in held.views])).float().to(device)
        with seeded(self.job.seed, device):
            return Appraisal(self.settings, opinions, present, torch.from_numpy(held.targets).to(device))


def _in_turn(pieces: list[Opinions]) -> Opinions:
    """Return the opinions of several batches as those of one."""
    joints = [piece.joint for piece in pieces if piece.joint is not None]
    sizes = [piece.views.weight.shape[1] for piece in pieces]

    def joint(trust: Tensor) -> Opinion:
        return Opinion(
            torch.cat([of(part).weight for of, part in zip(joints, trust.split(sizes, 1), strict=True)])
        )

    return Opinions(
        Opinion(torch.cat([piece.views.weight for piece in pieces], 1)), joint if joints else None
    )
