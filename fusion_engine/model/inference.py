"""Run a fitted model over a data set."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.assessment import STATUSES, Assessment
from fusion_engine.components import Timeline
from fusion_engine.data.batches import Batches
from fusion_engine.data.dataset import Dataset
from fusion_engine.training import ranks
from fusion_engine.trust.calibration import Answer
from fusion_engine.model.features import network_inputs
from fusion_engine.model.model import FusionModel
from fusion_engine.training.loop import Job, batch_size_for
from fusion_engine.opinion import Opinion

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
    weight, usable, status, conflict, votes = _judged(model, data, job)
    fused = final = _answered(model, weight, usable, False)
    if model.filter is not None and data.sequence is not None:
        filtered = model.filter.run(Opinion(weight), Timeline.of(data.sequence, data.stamp_ns))
        final = _answered(model, filtered.weight, usable, True)
    probability = final.probability.numpy()
    assessment = Assessment(
        label=classes[probability.argmax(-1)],
        probability=probability,
        uncertainty=final.uncertainty.numpy(),
        conflict=conflict.numpy(),
        abstain=final.abstain.numpy(),
        prediction_set=final.prediction_set.numpy(),
        status=dict(zip(model.specs, np.array(STATUSES, dtype=object)[status.numpy().T], strict=True)),
        classes=classes,
    )
    view_targets = dict(zip(model.specs, votes.numpy().T, strict=True))
    return Findings(assessment, fused.probability.numpy(), view_targets, final is not fused)


def _judged(model: FusionModel, data: Dataset, job: Job) -> list[Tensor]:
    """Return the fused weights, usable views, statuses, conflict and views' votes, with rows first."""
    pieces = []
    with model.placed(job.device):
        views = network_inputs(model, data, job)
        rows, done = ranks.own_rows(len(data)), 0
        for batch in Batches(views, job.device).in_order(batch_size_for(views), rows):
            judged = model.judge([model.vectors(v, x) for v, x in enumerate(batch.inputs)], batch.present)
            strongest, votes = judged.views.weight.max(-1)
            votes = torch.where(strongest > 0, votes, -1).int()
            piece = (judged.fused.weight, judged.usable.T, judged.status.T.byte(), judged.conflict, votes.T)
            pieces.append([tensor.cpu() for tensor in piece])
            done += len(batch)
            job.progress("Predicting", done, len(rows))
    return ranks.concatenated(pieces)


def _answered(model: FusionModel, weight: Tensor, usable: Tensor, filtered: bool) -> Answer:
    pieces = zip(weight.split(_ANSWER_ROWS), usable.split(_ANSWER_ROWS), strict=True)
    answers = [model.answer(Opinion(piece), views.T, filtered) for piece, views in pieces]
    return Answer(*(torch.cat(column) for column in zip(*answers, strict=True)))
