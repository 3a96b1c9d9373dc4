"""Run a fitted model over a data set."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.assessment import STATUSES, Assessment
from fusion_engine.components import Timeline
from fusion_engine.components.job import Job
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.features import learner_inputs, vector_batches
from fusion_engine.model.model import FusionModel
from fusion_engine.model.stuck import without_stuck
from fusion_engine.opinion import Opinion
from fusion_engine.training import ranks
from fusion_engine.trust.stack import Fusion

_ANSWER_ROWS, _BLOCK_ROWS = 8192, 32
# The novelty holds each row's distance from every anchor.
NOVELTY_ROWS = 2048
# Past this weight, evidence would overflow.
_MOST_WEIGHT = 70


def assess(model: FusionModel, classes: np.ndarray, data: Dataset, job: Job) -> Assessment:
    """Return the answer for every row. A row depends on no other, but for its sequence's."""
    return assess_closely(model, classes, data, job, False)[0]


@torch.no_grad()
def probabilities(model: FusionModel, data: Dataset, job: Job) -> np.ndarray:
    """Return the `probability` (N, K) that `assess` would, without the work that only the rest needs."""
    weight, usable = _fused(model, without_stuck(data, model.stored)[0], job, _essentials, model.rows_at_once)
    calibration = model.trust.calibration(filtered=False)
    if model.filter is not None and data.sequence is not None:
        weight = model.filter.run(Opinion(weight), Timeline.of(data.sequence, data.stamp_ns)).weight
        calibration = model.trust.calibration(filtered=True)
    pieces = [calibration.probability(Opinion(own), views.T) for own, views in _pieces(weight, usable)]
    return torch.cat(pieces)[: len(weight)].numpy()


@torch.no_grad()
def assess_closely(
    model: FusionModel, classes: np.ndarray, data: Dataset, job: Job, by_view: bool
) -> tuple[Assessment, np.ndarray, np.ndarray]:
    """Return the answers, the strangeness (N, 1) or `by_view` (N, 1 + V), and the statuses' codes (N, V)."""
    data, stuck = without_stuck(data, model.stored)
    most = min(model.rows_at_once, NOVELTY_ROWS)
    found = _fused(model, data, job, lambda fusion: findings(model, fusion, by_view), most)
    return assessment_from(model, classes, data, stuck, found)


def findings(model: FusionModel, fusion: Fusion, by_view: bool) -> list[Tensor]:
    """Return all that an assessment takes from a batch, with rows first."""
    evidence, strangeness = _own_evidence(model, fusion), model.trust.strangeness(fusion, by_view)
    details = fusion.status.T.byte(), fusion.conflict, evidence.transpose(0, 1), strangeness.T
    return [*_essentials(fusion), *details]


def assessment_from(
    model: FusionModel, classes: np.ndarray, data: Dataset, stuck: dict[str, np.ndarray], found: list[Tensor]
) -> tuple[Assessment, np.ndarray, np.ndarray]:
    """Return what `assess_closely` does, from the `findings` of all rows."""
    weight, usable, status, conflict, evidence, strangeness = found
    whole = strangeness[:, 0]
    for v, source in enumerate(model.sources.values()):
        status.numpy()[stuck.get(source, []), v] = STATUSES.index("stuck")
    answer, unfiltered = _answered(model, weight, usable, whole, False), None
    if model.filter is not None and data.sequence is not None:
        timeline = Timeline.of(data.sequence, data.stamp_ns)
        filtered = model.filter.run(Opinion(weight), timeline)
        if (novelty := model.trust.novelty) is not None:
            whole = novelty.along(novelty.run(whole, usable.any(1), timeline), whole)
        answer, unfiltered = _answered(model, filtered.weight, usable, whole, True), answer["probability"]
    answers = Assessment(
        label=classes[answer["probability"].argmax(-1)],
        conflict=conflict.numpy(),
        status=dict(zip(model.specs, np.array(STATUSES, dtype=object)[status.numpy().T], strict=True)),
        classes=classes,
        evidence=dict(zip(model.specs, evidence.numpy().swapaxes(0, 1), strict=True)),
        unfiltered=unfiltered,
        samples={"row": np.arange(len(data)), **data.described},
        **answer,
    )
    return answers, strangeness.numpy(), status.numpy()


def padded_batch(vectors: list[Tensor], present: Tensor) -> tuple[list[Tensor], Tensor]:
    return [_padded(x) for x in vectors], _padded(present.T).T.contiguous()


def _essentials(fusion: Fusion) -> list[Tensor]:
    return [fusion.fused.weight, fusion.usable.T]


def _fused(
    model: FusionModel, data: Dataset, job: Job, wanted: Callable[[Fusion], list[Tensor]], most: int
) -> list[Tensor]:
    """Return what is wanted of each batch's fusion, joined along the rows."""
    pieces, done, total = [], 0, len(ranks.own_rows(len(data)))
    with ranks.placed(model, job.device):
        inputs = learner_inputs(model.embedding, data, job)
        for vectors, present in vector_batches(model.embedding, model.network, inputs, job, most):
            rows = present.shape[1]
            pieces.append([x[:rows].cpu() for x in wanted(model.fuse(*padded_batch(vectors, present)))])
            done += rows
            job.progress("Predicting", done, total)
    return ranks.concatenated(pieces)


def _own_evidence(model: FusionModel, fusion: Fusion) -> Tensor:
    """Return (V, B, K): a lone learner's evidence, or that of the weighted mean of several's opinions."""
    weight = fusion.views.weight / model.trust.cross_check.honesty.sum(0) * fusion.usable.sign().unsqueeze(-1)
    return Opinion((weight - (weight.amax(-1, keepdim=True) - _MOST_WEIGHT).relu()).relu()).evidence


def _answered(
    model: FusionModel, weight: Tensor, usable: Tensor, strangeness: Tensor, filtered: bool
) -> dict[str, np.ndarray]:
    pieces, rows = _pieces(weight, usable, strangeness), len(weight)
    answers = [model.trust.answer(Opinion(piece), views.T, filtered, own) for piece, views, own in pieces]
    return {field: torch.cat([answer[field] for answer in answers])[:rows].numpy() for field in answers[0]}


def _pieces(*columns: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(_padded(column).split(_ANSWER_ROWS) for column in columns), strict=True)


def _padded(rows: Tensor) -> Tensor:
    """Repeat the last row up to a whole block.

    Rows past the last whole block of a CPU's vector instructions take other code, which rounds otherwise.
    An answer's last digit would then depend on the row's place.
    """
    lacking = -len(rows) % _BLOCK_ROWS if len(rows) else 0
    return torch.cat([rows, rows[-1:].expand(lacking, *rows.shape[1:])]) if lacking else rows
