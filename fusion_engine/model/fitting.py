"""Fit a classifier: the embedding, the learners, and then on held-out rows the trust."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fusion_engine.basics.stamps import NS_PER_S
from fusion_engine.components import Examples
from fusion_engine.components.job import Job, seeded
from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.data.batches import sample_rows
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.committee import Member, fit_committee
from fusion_engine.model.embedding import Embedding
from fusion_engine.model.features import learner_inputs, read_vectors
from fusion_engine.model.folds import Holding, hold_out
from fusion_engine.model.learners import resolved, with_learner
from fusion_engine.model.model import FusionModel
from fusion_engine.settings.model import NETWORK, ClassifierSettings
from fusion_engine.training.checkpoints import claim
from fusion_engine.training.ranks import placed
from fusion_engine.trust.fitting import HeldOut, fit_answers, fit_familiarity, fit_weights

_MOST_IMAGES = 2048


def fit_classifier(
    settings: ClassifierSettings, data: Dataset, validation: float, job: Job
) -> tuple[FusionModel, dict[str, Any]]:
    """Return a model fitted on every row of `data`, and a summary: learners, history, validation, notes."""
    assert data.classes is not None
    assert data.targets is not None
    embedding, classes = Embedding.fitted(settings, data, job), len(data.classes)
    settings = with_learner(settings, embedding)
    if job.checkpoint:
        some = np.arange(0, len(data), len(data) // 64 + 1)
        chosen = settings.model_dump(mode="json", exclude={"device"})
        readings = [view.read(some) for view in data.views.values()]
        claim(job.checkpoint, [chosen, validation, job.seed], [data.targets, data.present, *readings])
    with placed(embedding, job.device):
        embedders, inputs = list(embedding), learner_inputs(embedding, data, job)
        examples = Examples(inputs, data.targets, job, fill=lambda v, rows: embedders[v].fill(rows).rows)
        holding = hold_out(data, examples, settings.folds, validation)
        examples = replace(examples, groups=holding.groups)
        members, report = fit_committee(settings, embedding, examples, holding, classes)
    learners = {member.name: member.module for member in members}
    settings = resolved(settings, embedding, NETWORK in learners)
    with seeded(job.seed, job.device):
        model = FusionModel(
            settings, embedding, learners, classes, data.sequence is not None and bool(holding.folds)
        )
    notes, scores = [holding.note] if holding.note else [], {"samples": 0}
    with placed(model, job.device), seeded(job.seed, job.device):
        if holding.folds:
            scores = _fit_trust(model, members, examples, holding, data, notes)
        else:
            notes.append("No row could be held out, so nothing is calibrated, and sets hold every class.")
    history = getattr(model.network, "history", [])
    return model, {"learners": report, "history": history, "validation": scores, "notes": notes}


@torch.no_grad()
def _fit_trust(
    model: FusionModel,
    members: list[Member],
    examples: Examples,
    holding: Holding,
    data: Dataset,
    notes: list[str],
) -> dict[str, Any]:
    """Fit the trust and the filter, add to `notes`, and return the scores on the held-out rows."""
    settings, trust, rows = model.settings, model.trust, holding.rows
    if settings.gate or settings.cross_check:
        samples = (examples.take(_some(examples, part)) for part in holding.folds[0])
        training, held_out = (read_vectors(model.embedding, model.network, sample) for sample in samples)
        fit_familiarity(
            trust, training, held_out, [spec.kind in OUTPUT_KINDS for spec in model.specs.values()]
        )
    held = HeldOut(
        [member.held_out for member in members if member.held_out is not None],
        trust.admit(*read_vectors(model.embedding, model.network, examples.take(rows))),
        torch.from_numpy(examples.targets[rows]).to(examples.job.device),
        min(1, (holding.episodes or len(data)) / len(rows)),
        _times(data, rows),
    )
    if (
        model.learner_names == [NETWORK]
        and trust.fuse(held.opinions, held.readings).fused.uncertainty.min() > 0.9
    ):
        notes.append("Every sample ended with uncertainty near 1. Lower train.divergence_weight.")
    if settings.weigh_views:
        fit_weights(trust, held)
    return fit_answers(trust, None if model.filter is None else model.filter.cpu(), held)


def _some(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """Images shrink to vectors as they are read, so it is time that limits them, and not memory."""
    if any(view.spec.is_image for view in examples.views):
        return rows[:: -(-len(rows) // _MOST_IMAGES)]
    return sample_rows(examples.views, rows, examples.job.seed)


def _times(data: Dataset, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    if data.sequence is None:
        return None
    # Without stamps, the rows of a sequence are a second apart.
    in_turn = data.sequence.argsort(kind="stable").argsort() * NS_PER_S
    return data.sequence[rows], (in_turn if data.stamp_ns is None else data.stamp_ns)[rows]
