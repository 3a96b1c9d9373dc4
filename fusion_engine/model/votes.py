"""Regresses the classes on an adapter's anchors, with the old rows' votes and the new rows' kept apart."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fusion_engine.components.ridge import exact_ridge, likeness
from fusion_engine.components.shortcuts import linear
from fusion_engine.model.adapter import NARROWNESS, Adapter
from fusion_engine.model.memory import Memory

# A few new rows count for up to this many old ones each.
_RIDGE, _MOST_WEIGHT = 0.02, 4
_FEWEST_TO_SHAPE, _LEAST_WEIGHT = 8, 0.1


class Votes:
    """Fits an adapter's spaces, and gives the votes (..., 2 K) for T held-out rows, each without its fold.

    anchors: (M,) rows of the memory. tested, shaping: (N,) those T, and the rows whose labels may be used to
    weigh columns. coefficients: (V + 1, 1 + F, M, 2 K) of each view and of all; from all rows, and by fold.
    views: (V, T, 2 K). present: (V, T).
    """

    def __init__(
        self,
        adapter: Adapter,
        memory: Memory,
        anchors: Tensor,
        tested: Tensor,
        shaping: Tensor,
        beside: Mapping[int, Tensor],
    ) -> None:
        device, folds = adapter.own.device, memory["fold"][tested]
        needed, places = torch.cat([anchors, tested.nonzero()[:, 0]]).unique(return_inverse=True)
        anchored, others = places.to(device).split([len(anchors), len(folds)])
        filled, present = memory.take(needed).vectors(adapter.names, device)
        present = present * torch.stack([view.left for view in filled]) > 0
        targets, recent, shaping = (
            x[anchors].to(device) for x in (memory["targets"], memory["recent"], shaping)
        )
        has = present[:, anchored]
        points = _placed(adapter, [view.rows for view in filled], anchored, has, targets, ~recent, shaping)
        left_out = memory["fold"] == folds.unique().unsqueeze(1)
        for fold, number in enumerate(folds.unique().tolist()):
            left_out[fold, beside.get(number, anchors[:0])] = True
        classes = adapter.own.shape[-1] - 1
        wanted = one_hot(targets + classes * recent, 2 * classes).float()
        self.coefficients = _solved(
            adapter,
            _distances(adapter, points, anchored),
            has.float(),
            wanted,
            recent,
            left_out[:, anchors].to(device),
        )
        self._distances = _distances(adapter, points, others)
        self._adapter, self._members = (
            adapter,
            [(folds == n).nonzero()[:, 0].to(device) for n in folds.unique()],
        )
        self.present = present[:, others].float()
        self.views = torch.stack(
            [self._by_fold(likeness(x, NARROWNESS), v) for v, x in enumerate(self._distances)]
        )

    def joint(self, trust: Tensor) -> Tensor:
        return self._by_fold(self._adapter.likeness_of_all(self._distances, trust), -1)

    def _by_fold(self, alike: Tensor, voice: int) -> Tensor:
        votes = alike.new_zeros(len(alike), self.coefficients.shape[-1])
        for own, rows in zip(self.coefficients[voice, 1:], self._members, strict=True):
            votes[rows] = linear(alike.index_select(0, rows), own.T)
        return votes


def _placed(
    adapter: Adapter,
    vectors: list[Tensor],
    anchored: Tensor,
    present: Tensor,
    targets: Tensor,
    old: Tensor,
    shaping: Tensor,
) -> list[Tensor]:
    """Fit each view's space to the M `anchored` rows, and return all its rows as points.

    present: (V, M). targets, old, shaping: (M,).
    """
    points, taught = [], {}
    for view, (space, rows, has) in enumerate(zip(adapter.spaces, vectors, present, strict=True)):
        if (has & old).sum() > _FEWEST_TO_SHAPE:
            taught[view] = anchored[has & shaping], targets[has & shaping]
            space.adapt(rows[anchored[has & old]], targets[has & old])
        else:
            space.adapt(rows[anchored[has]], None)
        points.append(space(rows))
    weights = _telling([(points[view][rows], labels) for view, (rows, labels) in taught.items()])
    for (view, (rows, _)), own in zip(taught.items(), weights, strict=True):
        adapter.relevance[view] *= adapter.spaces[adapter.names[view]].stress(points[view], own, rows)
    if taught and len(taught) < len(points):
        is_taught = torch.tensor([view in taught for view in range(len(points))], device=present.device)
        adapter.relevance.copy_(adapter.relevance.where(is_taught, adapter.relevance[is_taught].mean()))
    adapter.relevance /= adapter.relevance.sum()
    for space, own, has in zip(adapter.spaces, points, present, strict=True):
        space.hold(own[anchored], has)
    return points


def _distances(adapter: Adapter, points: list[Tensor], rows: Tensor) -> Tensor:
    """Return some rows' squared distances (V, N, M) to the anchors. Stacking would hold them twice."""
    distances = points[0].new_empty(len(points), len(rows), adapter.anchors)
    for found, space, own in zip(distances, adapter.spaces, points, strict=True):
        found.copy_(space.distances(own[rows]))
    return distances


def _telling(views: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """Return for each view's points (N, D) and classes (N,) a weight (D,) for each column.

    It is Fisher's ratio, summed over pairs of classes, with most regard for the pairs that are most alike.
    """
    if not views:
        return []
    known, means = torch.cat([targets for _, targets in views]).unique(), []
    for points, targets in views:
        members = (targets == known.unsqueeze(1)).float()
        mean = members @ points / members.sum(1, keepdim=True).clamp_min(1)
        within = (points - members.T @ mean).square().mean(0) + 1e-3 * points.square().mean(0)
        means.append(mean * (within + 1e-12).rsqrt())
    joined = torch.cat(means, 1)
    regard = (torch.cdist(joined, joined).square() + 1).pow(-2).fill_diagonal_(0)
    ratios = (joined * ((regard.sum(1).diag() - regard) @ joined)).sum(0).clamp_min(0)
    return list((ratios / ratios.mean().clamp_min(1e-30) + _LEAST_WEIGHT).split([x.shape[1] for x in means]))


def _solved(
    adapter: Adapter, among: Tensor, present: Tensor, wanted: Tensor, recent: Tensor, left_out: Tensor
) -> Tensor:
    weight = (0.25 * (~recent).sum() / recent.sum()).clamp(1, _MOST_WEIGHT)
    noise = _RIDGE / torch.where(recent, weight, 1)
    solved = [
        exact_ridge(
            likeness(own, NARROWNESS) * has * has.unsqueeze(1), wanted * has.unsqueeze(1), noise, left_out
        )
        for own, has in zip(among, present, strict=True)
    ]
    joint = adapter.likeness_of_all(among, present).fill_diagonal_(1)
    return torch.stack([*solved, exact_ridge(joint, wanted, noise, left_out)])
