"""Answers for the same rows with one faulty view after another, without working through the rest again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.assessment import Assessment
from fusion_engine.components import Opinions
from fusion_engine.components.job import Job
from fusion_engine.data.batches import batch_size_for
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.views import View
from fusion_engine.model.features import learner_input, learner_inputs, vector_batches
from fusion_engine.model.inference import NOVELTY_ROWS, assessment_from, findings, padded_batch
from fusion_engine.model.model import FusionModel
from fusion_engine.model.stuck import without_stuck
from fusion_engine.training import ranks
from fusion_engine.trust.stack import Readings

# The views' evidence under so many faults is held at once as comes to this many numbers.
_HELD_NUMBERS = 1 << 24


@torch.no_grad()
def assess_faults(
    model: FusionModel, classes: np.ndarray, data: Dataset, faults: Sequence[tuple[str, View]], job: Job
) -> Iterator[Assessment]:
    """Yield what `assess` would, if each fault's view took the place of the data's view of that name."""
    healthy, stuck = without_stuck(data, model.stored)
    count = max(1, _HELD_NUMBERS // (len(data) * len(model.specs) * len(classes)))
    for start in range(0, len(faults), count):
        some = faults[start : start + count]
        faulty = [without_stuck(replace(data, views={name: view}), model.stored) for name, view in some]
        found = _findings(model, healthy, [own for own, _ in faulty], job)
        for (own, own_stuck), pieces in zip(faulty, found, strict=True):
            own_stuck |= {name: rows for name, rows in stuck.items() if name not in own.views}
            yield assessment_from(model, classes, data, own_stuck, ranks.concatenated(pieces))[0]


def _findings(model: FusionModel, data: Dataset, faulty: list[Dataset], job: Job) -> list[list[list[Tensor]]]:
    """Return the `findings` in each batch, under each fault. faulty: data sets of the faulty view alone."""
    found: list[list[list[Tensor]]] = [[] for _ in faulty]
    with ranks.placed(model, job.device):
        inputs, streams = learner_inputs(model.embedding, data, job), []
        size = batch_size_for(inputs, min(model.rows_at_once, NOVELTY_ROWS))
        for own in faulty:
            struck = {v: x for v, x in enumerate(model.embedding) if x.stored.name in own.views}
            views = [learner_input(embedder, own, job) for embedder in struck.values()]
            streams.append(
                (list(struck), vector_batches([*struck.values()], model.network, views, job, size))
            )
        for batch in vector_batches(model.embedding, model.network, inputs, job, size):
            rows, (vectors, present) = batch[1].shape[1], padded_batch(*batch)
            readings = model.trust.admit(model.embedding.fill(vectors), present)
            healthy = vectors, present, readings, model.opinions(readings.vectors)
            for pieces, (places, stream) in zip(found, streams, strict=True):
                columns = _under_fault(model, *healthy, places, *padded_batch(*next(stream)))
                pieces.append([x[:rows].cpu() for x in columns])
    return found


def _under_fault(
    model: FusionModel,
    vectors: list[Tensor],
    present: Tensor,
    readings: Readings,
    opinions: list[Opinions],
    places: list[int],
    faulty_vectors: list[Tensor],
    faulty_present: Tensor,
) -> list[Tensor]:
    """A view without trust has no part in an answer, so the healthy opinions serve wherever it has none."""
    vectors, present = list(vectors), present.clone()
    readings = replace(readings, present=readings.present.clone(), trust=readings.trust.clone())
    passed = torch.zeros_like(present[0], dtype=torch.bool)
    for v, x, has in zip(places, faulty_vectors, faulty_present, strict=True):
        name, vectors[v], present[v] = model.embedding.names[v], x, has
        filled = model.embedding[name].fill(x)
        readings.present[v], readings.trust[v] = has * filled.left, 0
        passed |= readings.present[v] * model.trust.gates[name](filled) > 0
    columns = findings(model, model.trust.fuse(opinions, readings), False)
    if count := int(passed.sum()):
        again = model.fuse(*padded_batch([x[passed] for x in vectors], present[:, passed]))
        for column, own in zip(columns, findings(model, again, False), strict=True):
            column[passed] = own[:count]
    return columns
