"""Fits a model's learners, each with opinions of the rows that it did not see."""

from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Member:
    """A learner's module, and its opinions of the held-out rows if there are any."""

    name: str
    module: LearnerModule
    held_out: Opinions | None


def fit_committee(
    settings: ClassifierSettings, embedding: Embedding, examples: Examples, holding: Holding, classes: int
) -> tuple[list[Member], list[dict[str, Any]]]:
    job = examples.job

    def tried(learner: Learner, folds: list[Fold]) -> Member:
        with seeded(job.seed, job.device):
            module = build_learner(learner, settings, embedding, classes)
            for encoder in module.encoders if isinstance(module, EvidenceNetwork) else ():
                encoder.load_pretrained()
            module.to(job.device).eval()
            if not folds:
                return Member(learner.name, module, None)
            modules = module.cross_fit(examples, folds)
        opinions = _in_turn(
            [
                p
                for m, f in zip(modules, folds, strict=True)
                for p in _opinions(m.eval(), embedding, examples.take(f.held_out))
            ]
        )
        return Member(learner.name, module if holding.refit or module.closed_form else modules[0], opinions)

    members = [tried(learner, holding.folds) for learner in candidates(settings, embedding)]
    for member in members:
        if member.held_out is None or (holding.refit and not member.module.closed_form):
            with seeded(job.seed, job.device):
                member.module.fit(examples)
    return members, []


@torch.no_grad()
def _opinions(module: LearnerModule, embedding: Embedding, examples: Examples) -> list[Opinions]:
    filled, present = read_vectors(
        embedding, module if isinstance(module, EvidenceNetwork) else None, examples
    )
    vectors = [
        torch.where(has[:, None] * x.left[:, None] > 0, x.rows, 0)
        for x, has in zip(filled, present, strict=True)
    ]
    return [
        module(list(piece)) for piece in zip(*(x.split(module.rows_at_once) for x in vectors), strict=True)
    ]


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
