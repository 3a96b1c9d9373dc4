"""Run a fitted model over a data set."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.assessment import STATUSES, Assessment
from fusion_engine.components import Timeline
from fusion_engine.components.job import Job
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.features import learner_inputs, vector_batches
from fusion_engine.model.model import FusionModel
from fusion_engine.opinion import Opinion
from fusion_engine.training import ranks

_ANSWER_ROWS = 8192


@dataclass(frozen=True)
class Findings:
    """An assessment, and what led to it.

    fused: (N, K) the probabilities before any filter. filtered: whether a filter ran.
    view_targets: view name to (N,) the class that it alone would choose; -1 where it had no say.
    """

    assessment: Assessment
    fused: np.ndarray
    view_targets: dict[str, np.ndarray]
    filtered: bool


@torch.no_grad()
def examine(model: FusionModel, classes: np.ndarray, data: Dataset, job: Job) -> Findings:
    """Return the findings for every row. A row depends on no other, but for its sequence's."""
    weight, usable, status, conflict, votes = _fused(model, data, job)
    fused = final = _answered(model, weight, usable, False)
    if model.filter is not None and data.sequence is not None:
        filtered = model.filter.run(Opinion(weight), Timeline.of(data.sequence, data.stamp_ns))
        final = _answered(model, filtered.weight, usable, True)
    assessment = Assessment(
        label=classes[final["probability"].argmax(-1)],
        conflict=conflict.numpy(),
        status=dict(zip(model.specs, np.array(STATUSES, dtype=object)[status.numpy().T], strict=True)),
        classes=classes,
        **final,
    )
    view_targets = dict(zip(model.specs, votes.numpy().T, strict=True))
    return Findings(assessment, fused["probability"], view_targets, final is not fused)


def _fused(model: FusionModel, data: Dataset, job: Job) -> list[Tensor]:
    """Return the fused weights, usable views, statuses, conflict and views' votes, with rows first."""
    pieces, done, total = [], 0, len(ranks.own_rows(len(data)))
    with ranks.placed(model, job.device):
        inputs = learner_inputs(model.embedding, data, job)
        for vectors, present in vector_batches(
            model.embedding, model.network, inputs, job, model.rows_at_once
        ):
            fusion = model.fuse(vectors, present)
            strongest, votes = fusion.views.weight.max(-1)
            votes = torch.where(strongest > 0, votes, -1).int()
            piece = (fusion.fused.weight, fusion.usable.T, fusion.status.T.byte(), fusion.conflict, votes.T)
            pieces.append([tensor.cpu() for tensor in piece])
            done += present.shape[1]
            job.progress("Predicting", done, total)
    return ranks.concatenated(pieces)


def _answered(model: FusionModel, weight: Tensor, usable: Tensor, filtered: bool) -> dict[str, np.ndarray]:
    pieces = zip(weight.split(_ANSWER_ROWS), usable.split(_ANSWER_ROWS), strict=True)
    answers = [model.trust.answer(Opinion(piece), views.T, filtered) for piece, views in pieces]
    return {field: torch.cat([answer[field] for answer in answers]).numpy() for field in answers[0]}
