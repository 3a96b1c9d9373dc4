"""Puts labelled rows into a `Memory`: those of a fit, those of an update, or old ones given again."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components import Examples, Opinions
from fusion_engine.data.batches import sample_rows
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.features import read_vectors, vector_batches
from fusion_engine.model.folds import Holding, times_of
from fusion_engine.model.memory import NOT_HELD_OUT, Memory, opinion_columns, places_within
from fusion_engine.model.model import FusionModel
from fusion_engine.trust.calibration import patterns_of
from fusion_engine.trust.fitting import HeldOut, Vectors
from fusion_engine.trust.stack import Fusion

# Beside the held-out rows, so many others stand for the groups and classes that those lack.
_OTHER_ROWS = 512
# What an update may hold while it works, even for a model that keeps no memory.
_WORKING_MB = 32


def memory_of_fit(
    model: FusionModel,
    data: Dataset,
    examples: Examples,
    holding: Holding,
    held: HeldOut,
    vectors: Vectors,
    strangeness: Tensor | None = None,
) -> Memory:
    """Return the held-out rows, of these `vectors`, with their opinions, and then some of the rest."""
    facts = facts_of(model, held.worth, held.typical, holding.groups is not None)
    fold = np.repeat(np.arange(len(holding.folds)), [len(fold.held_out) for fold in holding.folds])
    present = vectors[1] * torch.stack([view.left for view in vectors[0]])
    memory = rows_of(model, data, holding.rows, fold, facts, vectors)
    memory = memory.having(verdicts=verdicts_of(model, held, strangeness))
    # With many views and classes the opinions are large, so they are formed only of rows that will be kept.
    cells = model.classes * sum(len(present) + len(facts["patterns"]) for _ in held.opinions)
    kept = memory.rows_within(max(model.settings.memory_mb, _WORKING_MB), 2 * cells)
    memory = memory.take(kept).having(**opinion_columns(held.opinions, present, facts["patterns"], kept))
    return with_other_rows(memory, model, data, examples, np.delete(np.arange(len(data)), holding.rows))


def with_other_rows(
    memory: Memory | None, model: FusionModel, data: Dataset, examples: Examples, rows: np.ndarray
) -> Memory:
    """Return the memory, if any, and then some of these rows, of which there are no held-out opinions."""
    if memory is not None and not len(rows):
        return memory
    places = places_within(torch.from_numpy(examples.targets[rows]), torch.randperm(len(rows)))
    rows = np.sort(rows[places.argsort(stable=True)[: max(_OTHER_ROWS, 4 * model.classes)].numpy()])
    rows = sample_rows(examples.views, rows, examples.job.seed)
    vectors = read_vectors(model.embedding, model.network, examples.take(rows))
    others = rows_of(model, data, rows, np.full(len(rows), NOT_HELD_OUT), facts_of(model), vectors)
    return others if memory is None else memory.followed_by(others)


def facts_of(
    model: FusionModel, worth: float = 1.0, typical: bool = True, grouped: bool = False
) -> dict[str, Tensor]:
    views = len(model.lineage.views)
    calibrated = model.trust.calibrations[0].get_buffer("patterns").cpu()
    patterns = calibrated if model.adapter is None else patterns_of(torch.arange(views))
    facts = {"worth": worth, "typical": typical, "grouped": grouped}
    return {"patterns": patterns[patterns.sum(1) > 1].unique(dim=0)} | {
        key: torch.tensor(fact) for key, fact in facts.items()
    }


def rows_of(
    model: FusionModel,
    data: Dataset,
    rows: np.ndarray,
    fold: np.ndarray,
    facts: Mapping[str, Tensor],
    vectors: Vectors,
) -> Memory:
    """Return these rows of the data, without opinions. Groups and sequences are numbered, and not named."""
    assert data.targets is not None
    nothing = np.zeros(len(rows), np.int64)
    units = data.group if data.group is not None else data.sequence
    times = times_of(data, rows)
    columns = {
        "targets": data.targets[rows].astype(np.int64),
        "fold": fold.astype(np.int64),
        "group": nothing if units is None else np.unique_inverse(units)[1][rows],
        # A row that is in no sequence is one by itself.
        "sequence": rows if data.sequence is None else np.unique_inverse(data.sequence)[1][rows],
        "stamp_ns": nothing if times is None else times[1],
        "recent": np.zeros(len(rows), bool),
        "verdicts": np.zeros((len(rows), 3), bool),
    }
    return Memory.of(list(model.specs), vectors, facts, **{k: torch.tensor(x) for k, x in columns.items()})


def with_learners_opinions(memory: Memory, model: FusionModel, device: torch.device) -> Memory:
    """Add the opinions of the model's own learners, for rows that they never saw."""
    pieces = []
    for rows in torch.arange(len(memory)).split(model.rows_at_once):
        filled, present = memory.take(rows).vectors(list(model.specs), device)
        present = present * torch.stack([view.left for view in filled])
        vectors = [torch.where(has[:, None] > 0, x.rows, 0) for x, has in zip(filled, present, strict=True)]
        opinions: Sequence[Opinions] = [learner(model.for_learners(vectors)) for learner in model.learners]
        present = present if model.adapter is None else model.adapter.trust_for_learners(present)
        pieces.append(opinion_columns(opinions, present, memory.facts["patterns"]))
    return memory.having(**{key: torch.cat([piece[key] for piece in pieces]) for key in pieces[0]})


def verdicts_of(model: FusionModel, held: HeldOut, strangeness: Tensor | None) -> Tensor:
    """Return (N, 3): whether each row is right, is in its set, and is answered, before any filter."""
    return _verdicts(model, model.trust.fuse(held.opinions, held.readings), strangeness, held.targets)


def verdicts_on(model: FusionModel, examples: Examples) -> Tensor:
    """The same for rows that the model never saw. A target is negative for a class that it lacks."""
    job, targets = examples.job, torch.from_numpy(examples.targets).to(examples.job.device)
    batches = vector_batches(model.embedding, model.network, examples.views, job, model.rows_at_once)
    found = []
    for vectors, present in batches:
        own, targets = targets[: present.shape[1]], targets[present.shape[1] :]
        fusion = model.fuse(vectors, present)
        found.append(_verdicts(model, fusion, model.trust.strangeness(fusion)[0], own))
    return torch.cat(found)


def _verdicts(model: FusionModel, fusion: Fusion, strangeness: Tensor | None, targets: Tensor) -> Tensor:
    answer = model.trust.to(targets.device).answer(fusion.fused, fusion.usable, False, strangeness)
    covered = answer["prediction_set"].gather(1, targets.clamp_min(0).unsqueeze(1))[:, 0] & (targets >= 0)
    return torch.stack([answer["probability"].argmax(1) == targets, covered, ~answer["abstain"]], 1).cpu()
