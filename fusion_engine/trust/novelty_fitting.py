"""Fits the novelty on known samples, and its scale on those that each trial leaves out."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from fusion_engine.components import Fold, Timeline
from fusion_engine.components.scaling import Standardiser
from fusion_engine.opinion import Opinion
from fusion_engine.trust.novelty import FAR, LEVELS, Novelty, Scale

_MOST_TRIALS, _MOST_ROWS, _ROWS_A_CLASS, _ROWS_AT_ONCE = 3, 2048, 16, 256
# At most so many known samples should count as novel, and so many more for their sequence's past.
_NOVEL_SHARE, _LASTING_SHARE = 0.018, 0.005
# Of the novelty's four signs, each in its standard deviations, or in these units if they are greater.
_WEIGHTS, _LEAST_SPREADS = (1.0, 1.0, 1.2, 0.5), (0.05, 0.05, 0.25, 1.0)
_RECENT_WEIGHT = 8
Times = tuple[np.ndarray, np.ndarray]


class Known(NamedTuple):
    """N labelled samples. vectors: for each view (N, D). present, say: (V, N), as `Novelty` takes them.

    opinions: (V, H, K) the views' own, of the first H samples, which were held out.
    groups: (N,) numbers; rows of one say much the same. recent: (N,) an update's rows, which are kept first.
    by_fold: where each fold trained encoders of its own, the `vectors` that those gave.
    leeway: the strangeness that is forgiven, since trials with a trained encoder only resemble the model.
    kept: the numbers of the samples that the model may learn from in the end, if not all.
    """

    vectors: list[Tensor]
    present: Tensor
    say: Tensor
    opinions: Opinion
    targets: Tensor
    groups: Tensor
    recent: Tensor
    by_fold: Sequence[list[Tensor]] = ()
    leeway: float = 0.0
    kept: Tensor | None = None


class _Standard(NamedTuple):
    """Each view's vectors, and what standardises them."""

    vectors: list[Tensor]
    scales: list[Standardiser]

    @classmethod
    def of(cls, vectors: list[Tensor], say: Tensor) -> "_Standard":
        scales = [Standardiser(x.shape[1]).to(x.device) for x in vectors]
        for scale, x, own in zip(scales, vectors, say, strict=True):
            if len(rows := own.nonzero()[:, 0]):
                scale.adapt(x[rows[:: len(rows) // _MOST_ROWS + 1]])
        return cls(vectors, scales)


@torch.no_grad()
def fit_novelty(
    novelty: Novelty, known: Known, folds: list[Fold], worth: float, times: Times | None
) -> Tensor:
    """Return the strangeness (1 + V, H) of the first H rows, which the folds hold out between them.

    worth, times: of those rows, as in `HeldOut`.
    """
    count, device = sum(len(fold.held_out) for fold in folds), known.say.device
    present, say = known.present[:, :count], known.say[:, :count]
    heard, shares = torch.cat([say.amax(0, keepdim=True), say]) > 0, novelty.shares(say, True)
    if heard[0].sum() < 2:
        return torch.zeros_like(heard, dtype=say.dtype)
    signs = say.new_zeros(len(shares), count, len(_WEIGHTS))
    trials = folds if known.by_fold else _trials(folds, known.targets.cpu().numpy())
    last, groups = _Standard.of(known.vectors, known.say), known.groups
    if known.by_fold and any(len(groups[trial.training].unique()) < 2 for trial in trials):
        # A trial with one group has no other to hold its anchors against, and the model must measure alike.
        groups = torch.arange(len(groups), device=device)
    for number, trial in enumerate(trials):
        training, held_out = (torch.from_numpy(rows).to(device) for rows in trial)
        own = _Standard.of(known.by_fold[number], known.say) if known.by_fold else last
        _learn(novelty, own, _by_priority(training, known), known, groups)
        for rows in held_out.split(_ROWS_AT_ONCE):
            vectors = [x[rows] for x in own.vectors]
            signs[:, rows] = novelty.signs(vectors, known.opinions[:, rows], shares[:, rows])
    kept = torch.arange(len(groups), device=device) if known.kept is None else known.kept
    _learn(novelty, last, _by_priority(kept, known), known, groups)
    _fit_units(novelty, signs, shares, heard)
    strangeness = novelty.scaled(signs, shares, present, say)
    _fit_scales(novelty, strangeness[0], heard[0], known, worth, times)
    return strangeness


def _learn(novelty: Novelty, views: _Standard, rows: Tensor, known: Known, groups: Tensor) -> None:
    standard = [scale(x[rows]) for x, scale in zip(*views, strict=True)]
    novelty.neighbours.fit(standard, known.say[:, rows], known.targets[rows], groups[rows])
    for chart, scale in zip(novelty.neighbours.charts, views.scales, strict=True):
        chart.weight *= scale.gain
        chart.bias.copy_(-chart.weight @ scale.mean)


def _trials(folds: list[Fold], targets: np.ndarray) -> list[Fold]:
    """Return the folds, joined into fewer to save time, where that leaves them their classes."""
    trials = []
    for part in (folds[first::_MOST_TRIALS] for first in range(min(_MOST_TRIALS, len(folds)))):
        training, held_out = zip(*part, strict=True)
        joined = Fold(reduce(np.intersect1d, training), np.concatenate(held_out))
        trials += [joined] if np.isin(targets[joined.held_out], targets[joined.training]).all() else part
    return [trial for trial in trials if len(trial.training)]


def _by_priority(rows: Tensor, known: Known) -> Tensor:
    """Return enough rows to learn from. However few of the first are kept, rare classes are among them."""
    rows = rows[torch.randperm(len(rows))]
    kinds = 2 * known.targets[rows] + known.recent[rows]
    rows, kinds, sizes = rows[kinds.argsort(stable=True)], kinds.sort().values, kinds.bincount()
    places = torch.arange(len(rows), device=rows.device) - (sizes.cumsum(0) - sizes)[kinds]
    turns = places * sizes[kinds].rsqrt() / torch.where(known.recent[rows], _RECENT_WEIGHT, 1)
    return rows[turns.argsort(stable=True)[: max(_MOST_ROWS, _ROWS_A_CLASS * len(sizes) // 2)]]


def _fit_units(novelty: Novelty, signs: Tensor, shares: Tensor, heard: Tensor) -> None:
    novelty.blend.copy_(
        signs.new_tensor(_WEIGHTS) / signs[0, heard[0]].std(0).maximum(signs.new_tensor(_LEAST_SPREADS))
    )
    novelty.least.fill_(-FAR)[-1] = signs[0, heard[0], -1].quantile(0.1)
    novelty.evenness.copy_(shares[0, heard[0]].square().sum(-1).mean().clamp_max(0.9))
    for usual, blended, rows in zip(novelty.usual, novelty.blended(signs), heard, strict=True):
        if rows.sum() > 1:
            median, high = blended[rows].quantile(blended.new_tensor([0.5, 0.95]))
            usual.copy_(torch.stack([median, (high - median).clamp_min(1)]))
        else:
            usual.copy_(usual.new_tensor([0, FAR]))


def _bound(values: Tensor, groups: Tensor) -> float:
    """Return a value that few new samples exceed, by two standard errors. Odd samples come in groups."""
    _, group_of, sizes = groups.unique(return_inverse=True, return_counts=True)
    bounds = values.quantile(torch.linspace(1 - _NOVEL_SHARE, 1, 32), interpolation="higher")
    counts = torch.zeros(len(sizes), len(bounds)).index_add(0, group_of, (values[:, None] > bounds).float())
    shares = counts.sum(0) / len(values)
    errors = (counts - sizes[:, None] * shares).square().sum(0).sqrt() / len(values)
    return float(bounds[shares + 2 * errors <= _NOVEL_SHARE][0])


def _fit_scales(
    novelty: Novelty, strangeness: Tensor, heard: Tensor, known: Known, worth: float, times: Times | None
) -> None:
    own, groups, recent = strangeness[heard], known.groups[: len(heard)], known.recent[: len(heard)] & heard
    # A few samples understate how far the next may stray.
    limit = max(1.0, _bound(own.cpu(), groups[heard].cpu())) + 10 / (worth * len(own)) + known.leeway
    stages = [own, own]
    if times is not None:
        means = novelty.run(strangeness, heard, Timeline.of(*times))
        count = max(2.0, min(len(groups.unique()), worth * len(own)))
        spread = float(stdtrit(count - 1, 1 - 4 * _LASTING_SHARE)) * (1 + 1 / count) ** 0.5 * means.std()
        lasting = means.quantile(1 - _LASTING_SHARE).maximum(means.mean() + spread).clamp_min(0.3)
        if recent.any():
            # An update's rows are few and far between, but what they show will come in long stretches.
            lasting = lasting.maximum(novelty.highest_mean(strangeness[recent]))
        novelty.lasting.copy_(limit / (lasting + known.leeway))
        stages[1] = novelty.along(means, strangeness)[heard]
    for scale, values in zip(novelty.scales, stages, strict=False):
        assert isinstance(scale, Scale)
        marks = values.quantile(LEVELS.to(values.device)) + 1e-3 * torch.arange(len(LEVELS)).to(values)
        scale.marks.copy_(torch.cat([marks, marks[-1:] + 5]))
        scale.limit.fill_(limit)
