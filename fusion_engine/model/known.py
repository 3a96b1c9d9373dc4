"""Teaches a model what known samples look like, from the rows of a fit or an update's memory."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fusion_engine.basics.baseline import Observed
from fusion_engine.components import Examples, Fold
from fusion_engine.data.batches import sample_rows
from fusion_engine.data.dataset import Dataset
from fusion_engine.model.baselines import allowing, fit_baseline
from fusion_engine.model.memory import NOT_HELD_OUT, Memory
from fusion_engine.model.model import FusionModel
from fusion_engine.model.unseen import Encoded
from fusion_engine.trust.fitting import HeldOut, Vectors
from fusion_engine.trust.novelty_fitting import Known, fit_novelty

_OTHER_ROWS, _ROWS_A_CLASS = 2048, 8


def learn_examples(
    model: FusionModel, held: HeldOut, data: Dataset, encoded: Encoded, others: np.ndarray
) -> Tensor:
    """Fit any novelty, and the monitor's baseline, on the held-out rows and on their `other_rows`.

    Return the held-out rows' strangeness (N,).
    """
    assert data.targets is not None
    holding, fusion = encoded.holding, model.trust.fuse(held.opinions, held.readings)
    rows = np.concatenate([holding.rows, others])
    folds = [Fold(*(np.flatnonzero(np.isin(rows, part)) for part in fold)) for fold in holding.folds]
    if model.trust.novelty is None:
        strangeness = model.trust.strangeness(fusion, by_view=True)
    else:
        vectors = encoded.vectors(others) if len(others) else None
        groups = None if holding.groups is None else torch.from_numpy(holding.groups[rows])
        strangeness = _learn(model, held, vectors, folds, torch.from_numpy(data.targets[rows]).long(), groups)
    found = (x.cpu().numpy() for x in (fusion.fused.weight.argmax(1), strangeness.T, fusion.status.T))
    model.baseline = fit_baseline(model, data, rows, folds, Observed([], *found))
    return strangeness[0]


def learn_memory(
    model: FusionModel, held: HeldOut, memory: Memory, beside: Mapping[int, Tensor]
) -> Tensor | None:
    """The same for a memory, whose held-out rows are `held`. beside: as `Adapting` takes it."""
    if model.trust.novelty is None:
        return None
    rows = (memory["fold"] == NOT_HELD_OUT).byte().argsort(stable=True)
    others, fold = rows[len(held.targets) :], memory["fold"][rows].numpy()
    vectors = memory.take(others).vectors(list(model.specs), held.targets.device) if len(others) else None
    folds = [
        Fold(np.flatnonzero((fold != n) & ~np.isin(rows, beside.get(n, []))), np.flatnonzero(fold == n))
        for n in np.unique(fold[fold != NOT_HELD_OUT]).tolist()
    ]
    groups = memory["group"][rows] if memory.facts["grouped"] else None
    recent = memory["recent"][rows]
    strangeness = _learn(model, held, vectors, folds, memory["targets"][rows], groups, recent).cpu()
    if (tested := recent[: len(held.targets)]).any():
        model.baseline = allowing(model.baseline, strangeness[:, tested].median(1).values.numpy())
    return strangeness[0].to(held.targets.device)


def _learn(
    model: FusionModel,
    held: HeldOut,
    others: Vectors | None,
    folds: list[Fold],
    targets: Tensor,
    groups: Tensor | None,
    recent: Tensor | None = None,
) -> Tensor:
    """The folds and the columns are of the held-out rows followed by the others."""
    trust, device = model.trust, held.targets.device
    assert trust.novelty is not None
    fusion = trust.fuse(held.opinions, held.readings)
    vectors, (present, say) = held.readings.vectors, trust.belief(fusion)
    if others is not None:
        readings = trust.admit(*others)
        vectors = [torch.cat(pair) for pair in zip(vectors, readings.vectors, strict=True)]
        present, say = (torch.cat([x, trust.noticed(readings.trust)], 1) for x in (present, say))
    groups = torch.arange(len(targets)) if groups is None else groups
    recent = torch.zeros(len(targets), dtype=torch.bool) if recent is None else recent
    columns = (column.to(device) for column in (targets, groups, recent))
    return fit_novelty(
        trust.novelty, Known(vectors, present, say, fusion.views, *columns), folds, held.worth, held.times
    )


def other_rows(examples: Examples, held_out: np.ndarray) -> np.ndarray:
    """Return some rows that were not held out, with a few of every class."""
    rows = np.random.default_rng(examples.job.seed).permutation(np.delete(np.arange(len(examples)), held_out))
    rows = rows[np.argsort(examples.targets[rows], kind="stable")]
    targets = examples.targets[rows]
    firsts = rows[np.arange(len(rows)) - np.searchsorted(targets, targets) < _ROWS_A_CLASS]
    return np.union1d(firsts, sample_rows(examples.views, rows[:: len(rows) // _OTHER_ROWS + 1], 0))
