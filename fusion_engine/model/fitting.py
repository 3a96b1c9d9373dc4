"""Fit a classifier: the embedding, the learners, and then on held-out rows the trust."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import Examples, Fold
from fusion_engine.components.job import Job, seeded
from fusion_engine.components.outputs import OUTPUT_KINDS
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.categories import indicator_columns
from fusion_engine.model.committee import Committee
from fusion_engine.model.embedding import Embedding
from fusion_engine.model.features import learner_inputs
from fusion_engine.model.folds import hold_out, times_of
from fusion_engine.model.known import learn_examples, other_rows
from fusion_engine.model.learners import resolved, with_learner
from fusion_engine.model.memory import Memory
from fusion_engine.model.model import ADAPTER, FusionModel
from fusion_engine.model.remembering import memory_of_fit, with_other_rows
from fusion_engine.model.unseen import Encoded, some_of
from fusion_engine.settings.clustering import ClustererSettings
from fusion_engine.settings.model import NETWORK, ClassifierSettings
from fusion_engine.training.checkpoints import claim
from fusion_engine.training.ranks import placed
from fusion_engine.trust.answers import fit_answers
from fusion_engine.trust.contributions import contributions
from fusion_engine.trust.fitting import HeldOut, Vectors, fit_familiarity, fit_weights


def fit_classifier(
    settings: ClassifierSettings,
    data: Dataset,
    validation: float,
    job: Job,
    sharing: Sharing | None = None,
    weights: np.ndarray | None = None,
) -> tuple[FusionModel, dict[str, Any], dict[str, Tensor] | None]:
    """Return a model fitted on every row of `data`, a summary, and any packed `Memory`.

    The summary has learners, history, validation and notes. weights: (N,) how much each row counts.
    """
    assert data.classes is not None
    assert data.targets is not None
    embedding, classes = Embedding.fitted(settings, data, job), len(data.classes)
    settings = with_learner(settings, embedding)
    if job.checkpoint:
        some = np.arange(0, len(data), len(data) // 64 + 1)
        chosen = settings.model_dump(mode="json", exclude={"device"})
        readings = [view.read(some) for view in data.views.values()] + ([] if weights is None else [weights])
        claim(job.checkpoint, [chosen, validation, job.seed], [data.targets, data.present, *readings])
    with placed(embedding, job.device):
        examples = examples_of(embedding, data, job)
        holding = hold_out(data, examples, settings, validation, sharing)
        examples = replace(examples, weights=weights, groups=holding.groups)
        committee = Committee(settings, embedding, examples, holding, classes)
        committee.fit()
    learners = {name: member.module for name, member in committee.members.items()}
    settings = resolved(settings, embedding, NETWORK in learners)
    with seeded(job.seed, job.device):
        model = FusionModel(
            settings, embedding, learners, classes, data.sequence is not None and bool(holding.folds)
        )
    summary: dict[str, Any] = {
        "learners": committee.record,
        "history": getattr(model.network, "history", []),
        "validation": {"samples": 0},
        "notes": [holding.note] if holding.note else [],
    }
    if not holding.folds:
        summary["notes"].append(
            "No row could be held out, so nothing is calibrated, and sets hold every class."
        )
    with placed(model, job.device), seeded(job.seed, job.device), torch.no_grad():
        if holding.folds:
            fold, others = holding.folds[0], other_rows(examples, holding.rows)
            familiar = some_of(examples, fold.training)
            encoded = Encoded(model, committee, familiar, others)
            vectors = encoded.held_out()
            if settings.gate or settings.cross_check:
                fit_gates(model, encoded.vectors(familiar), _some_held_out(examples, fold, vectors))
            held = held_out_rows(model, committee, data, vectors)
            fit_trust(model, held, summary)
            strangeness = learn_examples(model, held, data, encoded, others)
        if not settings.memory_mb:
            return model.cpu(), summary, None
        memory: Memory = (
            memory_of_fit(model, data, examples, holding, held, vectors, strangeness)
            if holding.folds
            else with_other_rows(None, model, data, examples, np.arange(len(data)))
        )
        return model.cpu(), summary, memory.packed(settings.memory_mb)


def examples_of(embedding: Embedding, data: Dataset, job: Job) -> Examples:
    assert data.targets is not None
    embedders, inputs = list(embedding), learner_inputs(embedding, data, job)
    return Examples(inputs, data.targets, job, fill=lambda v, rows: embedders[v].fill(rows).rows)


def fit_gates(model: FusionModel, training: Vectors, held_out: Vectors) -> None:
    """Fit what is learned from vectors alone. A fit and an update both come here, and then to `fit_trust`."""
    fit_familiarity(model.trust, training, held_out, [s.kind in OUTPUT_KINDS for s in model.specs.values()])
    # A known category is familiar however rare it is, and an unknown one is a gap.
    for gate, spec in zip(model.trust.gates, model.specs.values(), strict=True):
        if spec.kind == "vector" and indicator_columns(spec).all():
            gate.open()


def held_out_rows(model: FusionModel, committee: Committee, data: Dataset, vectors: Vectors) -> HeldOut:
    """Return the held-out rows, of these vectors, as the gates let them through."""
    examples, holding, rows = committee.examples, committee.holding, committee.holding.rows
    return HeldOut(
        [member.held_out for member in committee.members.values()],
        model.trust.admit(*vectors),
        torch.from_numpy(examples.targets[rows]).to(examples.job.device),
        min(1, (holding.episodes or len(data)) / len(rows)),
        holding.is_typical,
        None if holding.groups is None else torch.from_numpy(holding.groups[rows]).to(examples.job.device),
        times_of(data, rows),
    )


def fit_trust(model: FusionModel, held: HeldOut, summary: dict[str, Any]) -> None:
    """Fit the weights, filter and calibration, and add what they found to the summary."""
    trust, names = model.trust, model.learner_names + [ADAPTER] * (model.adapter is not None)
    if names == [NETWORK] and trust.fuse(held.opinions, held.readings).fused.uncertainty.min() > 0.9:
        summary["notes"].append("Every sample ended with uncertainty near 1. Lower train.divergence_weight.")
    if model.settings.weigh_views:
        fit_weights(trust, held)
    summary["notes"] += [
        f'View "{name}" misleads on some held-out groups, and the fusion does as well without it. So it '
        "counts only where no better view has a reading."
        for name, carries in zip(model.specs, trust.carrying, strict=True)
        if not carries
    ]
    # A clusterer's targets are its own guesses, so accuracy on them would say nothing.
    if len(model.specs) > 1 and not isinstance(model.settings, ClustererSettings):
        summary["contributions"] = contributions(trust, held, list(model.specs))
    voices = trust.voices(held.opinions, held.readings)[0]
    for name, share in zip(names, trust.weights.shares(voices).tolist(), strict=True):
        summary["learners"][name]["share"] = share
    if len(names) == 1 and summary["learners"][names[0]]["accuracy"] is None:
        right = trust.weights(voices).weight.argmax(-1) == held.targets
        summary["learners"][names[0]]["accuracy"] = float(right.float().mean())
    summary["validation"] = fit_answers(trust, None if model.filter is None else model.filter.cpu(), held)
    if model.settings.max_error is not None and not summary["validation"]["answered"]:
        summary["notes"].append(
            f"The {len(held.targets):,} held-out rows can't show that any answers err under "
            f"{100 * model.settings.max_error:g}% of the time, so the model abstains on all such rows. Raise "
            "max_error, or train on more rows or groups."
        )


def _some_held_out(examples: Examples, first: Fold, held_out: Vectors) -> Vectors:
    """Return some of the first fold's own among the `held_out` vectors."""
    rows = torch.from_numpy(np.flatnonzero(np.isin(first.held_out, some_of(examples, first.held_out))))
    return [view.take(rows) for view in held_out[0]], held_out[1][:, rows]
