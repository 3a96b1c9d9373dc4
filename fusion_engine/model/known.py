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
from fusion_engine.model.unseen import Encoded, some_of
from fusion_engine.opinion import Opinion
from fusion_engine.training.network import EvidenceNetwork
from fusion_engine.trust.fitting import HeldOut, Vectors
from fusion_engine.trust.novelty_fitting import Known, fit_novelty
from fusion_engine.trust.stack import Fusion

_OTHER_ROWS, _ROWS_A_CLASS = 2048, 8
# In units of strangeness. After a refit, it grows with the squared share of rows that the fold lacked.
_LEEWAY, _REFIT_LEEWAY = 0.2, 2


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
        known = _known(model, fusion, vectors, torch.from_numpy(data.targets[rows]).long(), groups)
        if encoded.by_fold:
            leeway = _REFIT_LEEWAY * (1 - len(holding.folds[0].training) / len(data)) ** 2
            known = _as_each_network_has_them(known, encoded, rows, folds)._replace(leeway=leeway)
        elif any(embedder.needs_network for embedder in model.embedding):
            # Held-out rows lie more loosely than the rest, so they too are thinned to their real share.
            step = max(1, round((len(data) - len(holding.rows)) / max(1, len(others))))
            places = torch.arange(len(rows), device=held.targets.device)
            kept = places[(places >= len(holding.rows)) | (places % step == 0)]
            known = known._replace(kept=kept, leeway=_LEEWAY)
        strangeness = fit_novelty(model.trust.novelty, known, folds, held.worth, held.times)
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
    fusion = model.trust.fuse(held.opinions, held.readings)
    known = _known(model, fusion, vectors, memory["targets"][rows], groups, recent)
    strangeness = fit_novelty(model.trust.novelty, known, folds, held.worth, held.times).cpu()
    if (tested := recent[: len(held.targets)]).any():
        model.baseline = allowing(model.baseline, strangeness[:, tested].median(1).values.numpy())
    return strangeness[0].to(held.targets.device)


def _known(
    model: FusionModel,
    fusion: Fusion,
    others: Vectors | None,
    targets: Tensor,
    groups: Tensor | None,
    recent: Tensor | None = None,
) -> Known:
    """fusion: of the held-out rows. The columns are of those followed by the others."""
    trust, device = model.trust, fusion.dissent.device
    vectors, (present, say) = fusion.readings.vectors, trust.belief(fusion)
    if others is not None:
        readings = trust.admit(*others)
        vectors = [torch.cat(pair) for pair in zip(vectors, readings.vectors, strict=True)]
        present, say = (torch.cat([x, trust.noticed(readings.trust)], 1) for x in (present, say))
    groups = torch.arange(len(targets)) if groups is None else groups
    recent = torch.zeros(len(targets), dtype=torch.bool) if recent is None else recent
    return Known(
        vectors, present, say, fusion.views, targets.to(device), groups.to(device), recent.to(device)
    )


def _as_each_network_has_them(known: Known, encoded: Encoded, rows: np.ndarray, folds: list[Fold]) -> Known:
    """Let each trial meet its held-out rows as the model will meet new ones: among rows that it trained on.

    No rotation takes one network's vectors quite to another's, and the misfit would count as strangeness.
    """

    def vectors_of(fold: int | None) -> list[Tensor]:
        views = zip(encoded.vectors(rows, fold)[0], known.say, strict=True)
        return [torch.where(say.unsqueeze(1) > 0, view.rows, 0) for view, say in views]

    def leads(network: EvidenceNetwork, vectors: list[Tensor]) -> Tensor:
        """(V, N) the nats by which each view prefers one class."""
        first, second = network(vectors).views.weight.topk(2).values.unbind(-1)
        return (first - second) * known.say + 1e-6

    assert encoded.network is not None
    last, by_fold = vectors_of(None), [vectors_of(number) for number in range(len(folds))]
    wanted, weight = leads(encoded.network, last), known.opinions.weight.clone()
    for (training, held_out), network, vectors in zip(folds, encoded.networks, by_fold, strict=True):
        # A network that took more steps is surer. The rows that both trained on show by how much.
        surer = wanted[:, training].sum(1) / leads(network, vectors)[:, training].sum(1)
        weight[:, held_out] *= surer.view(-1, 1, 1)
    return known._replace(vectors=last, by_fold=by_fold, opinions=Opinion(weight))


def other_rows(examples: Examples, held_out: np.ndarray) -> np.ndarray:
    """Return some rows that were not held out, with a few of every class."""
    rows = np.random.default_rng(examples.job.seed).permutation(np.delete(np.arange(len(examples)), held_out))
    rows = rows[np.argsort(examples.targets[rows], kind="stable")]
    targets = examples.targets[rows]
    firsts = rows[np.arange(len(rows)) - np.searchsorted(targets, targets) < _ROWS_A_CLASS]
    if any(view.spec.is_image for view in examples.views):
        # As many as fit in memory would be too few anchors for the trials. These are the gates' rows too.
        return np.union1d(firsts, some_of(examples, np.sort(rows)))
    return np.union1d(firsts, sample_rows(examples.views, rows[:: len(rows) // _OTHER_ROWS + 1], 0))
