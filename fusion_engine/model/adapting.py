"""Fits the adapter on remembered and new rows, and chooses on held-out ones how far it reaches."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fusion_engine.components import Opinions, Rule
from fusion_engine.components.ridge import exact_ridge
from fusion_engine.model.adapter import SHARPNESS, Adapter, Lineage, likeness
from fusion_engine.model.memory import NOT_HELD_OUT, Memory, places_within
from fusion_engine.trust.weights import Voices, Weights

_OLD_ANCHORS, _ANCHORS_A_CLASS, _MOST_ANCHORS = 512, 16, 1536
# A few new rows count for up to this many old ones each.
_RIDGE, _MOST_WEIGHT = 0.02, 4
# Remembered rows may lose this much accuracy, or with a new class this much, before each point costs dearly.
_ALLOWED_LOSS, _ALLOWED_FOR_A_CLASS, _DEARLY = 0.006, 0.012, 20
# Held-out rows must show so much gain for each step back from the boldest stance.
_CAUTION = 0.004


class Stance(NamedTuple):
    """reach: the factor on the adapter's claims. yielding: as in `Adapter`.

    boost: a new class's scores are raised by this power of how much rarer than others it is.
    """

    reach: float
    yielding: float = 1.0
    boost: float = 0.0


_STANCES = [Stance(3), Stance(2), Stance(1), Stance(1, 0.5), Stance(0.4, 0.5), Stance(0)]
_FOR_NEW_CLASSES = [Stance(4, 1, 0.7), Stance(3.5, 1, 0.55), Stance(3, 1, 0.4), Stance(3, 1, 0.2)]


def anchor_rows(memory: Memory) -> Tensor:
    """Return the rows that the adapter keeps: all new ones and some old, with the classes evenly."""
    old = min(_MOST_ANCHORS, max(_OLD_ANCHORS, _ANCHORS_A_CLASS * len(memory["targets"].unique())))
    chosen = []
    for among, most in ((~memory["recent"], old), (memory["recent"], _MOST_ANCHORS)):
        rows = among.nonzero()[:, 0]
        places = places_within(memory["targets"][rows], torch.randperm(len(rows)))
        chosen.append(rows[places.argsort(stable=True)[:most]])
    return torch.cat(chosen)


def fit_adapter(
    memory: Memory,
    beside: Mapping[int, Tensor],
    lineage: Lineage,
    widths: Mapping[str, int],
    opinions: list[Opinions],
    classes: int,
    rule: Rule,
) -> tuple[Adapter, list[Opinions]]:
    """Return the adapter, and all opinions of the held-out rows, its own from fits without their folds.

    beside: by fold, other rows that share readings with it. opinions: the learners', of the held-out rows.
    """
    device, rows = opinions[0].views.weight.device, anchor_rows(memory)
    adapter = Adapter(lineage, widths, classes, len(rows)).to(device)
    filled, present = memory.vectors(list(widths), device)
    present = present * torch.stack([view.left for view in filled]) > 0
    targets, recent, fold = (memory[key].to(device) for key in ("targets", "recent", "fold"))
    rows, held = rows.to(device), (fold != NOT_HELD_OUT).nonzero()[:, 0]
    needed, places = torch.cat([rows, held]).unique(return_inverse=True)
    found = []
    for space, view, has in zip(adapter.spaces, filled, present, strict=True):
        # The new rows' labels must not shape the space in which those rows are tested.
        old = rows[has[rows] & ~recent[rows]]
        space.adapt(*((view.rows[old], targets[old]) if len(old) > 8 else (view.rows[rows[has[rows]]], None)))
        points = space(view.rows[needed])
        space.hold(points[places[: len(rows)]], has[rows])
        found.append(space.distances(points))
    among, distances = (
        torch.stack([x[part] for x in found]) for part in places.split([len(rows), len(held)])
    )

    folds = fold[held].unique().tolist()
    left_out = fold == fold.new_tensor(folds).unsqueeze(1)
    for number, others in beside.items():
        left_out[folds.index(number), others] = True
    is_known = adapter.get_buffer("known").sum(0) > 0
    wanted = torch.cat([one_hot(targets, classes), (recent & is_known[targets]).unsqueeze(1)], 1)[
        rows
    ].float()
    weight = (0.25 * (~recent[rows]).sum() / recent[rows].sum()).clamp(1, _MOST_WEIGHT)
    noise = _RIDGE / torch.where(recent[rows], weight, 1)
    has = present[:, rows].float()
    grams = [*(likeness(among) * has.unsqueeze(1) * has.unsqueeze(2)), adapter.likeness_of_all(among, has)]
    grams[-1].fill_diagonal_(1)
    heard = [*has, torch.ones_like(has[0])]
    solved = torch.stack(
        [
            exact_ridge(gram, wanted * shown.unsqueeze(1), noise, left_out[:, rows])
            for gram, shown in zip(grams, heard, strict=True)
        ],
        1,
    )
    members = [(fold[held] == number).nonzero()[:, 0] for number in folds]

    def by_fold(alike: Tensor, voice: int) -> Tensor:
        scores = alike.new_zeros(len(alike), classes + 1)
        for own, some in zip(solved[1:, voice], members, strict=True):
            scores[some] = alike[some] @ own
        return scores

    def joint(trust: Tensor) -> Tensor:
        return by_fold(adapter.likeness_of_all(distances, trust), -1)

    views = torch.stack([by_fold(likeness(own), voice) for voice, own in enumerate(distances)])
    trust = present[:, held].float()
    trial = _Trial(adapter, targets[rows], targets[held], recent[held])
    stance = trial.best(opinions, trust, joint(trust), views, rule)
    mixing = trial.mixing(stance)
    adapter.own.copy_(solved[0, :-1] @ mixing)
    adapter.joint.copy_(solved[0, -1] @ mixing)
    adapter.yielding.fill_(stance.yielding)
    return adapter, adapter.blended(opinions, views @ mixing, lambda trust: joint(trust) @ mixing)


class _Trial:
    """Tries stances on N held-out rows, of these `targets`, some of them `recent`."""

    def __init__(self, adapter: Adapter, anchored: Tensor, targets: Tensor, recent: Tensor) -> None:
        self.adapter, self.targets, self.recent = adapter, targets, recent
        self.is_new = adapter.get_buffer("known").sum(0) == 0
        counts = anchored.bincount(minlength=len(self.is_new)).clamp_min(1)
        self.rarity = torch.where(self.is_new, counts[~self.is_new].median() / counts, 1).clamp(1, 8)

    def mixing(self, stance: Stance) -> Tensor:
        """Return the matrix (K + 1, K + 1) that puts a stance into scores. A new class is a claim, too."""
        boosts = self.rarity**stance.boost
        mixing = torch.cat([boosts, boosts.new_tensor([stance.reach])]).diag()
        mixing[:-1, -1] = stance.reach * boosts * self.is_new
        return mixing

    def best(
        self, opinions: list[Opinions], trust: Tensor, joint: Tensor, views: Tensor, rule: Rule
    ) -> Stance:
        """joint: (N, K + 1) and views: (V, N, K + 1), the adapter's scores before any stance."""
        stances = _FOR_NEW_CLASSES + _STANCES[:3] if self.is_new.any() else _STANCES
        if not len(self.targets):
            return stances[0]
        before = self._fused(opinions, trust, rule)
        of_added = SHARPNESS * (views[..., :-1] * (trust * self.adapter.added).unsqueeze(-1)).sum(0)
        was_wrong, of_new_class = (before + of_added).argmax(1) != self.targets, self.is_new[self.targets]
        allowed = _ALLOWED_FOR_A_CLASS if self.is_new.any() else _ALLOWED_LOSS

        def cost(stance: Stance) -> float:
            scores = joint @ self.mixing(stance)
            claim = scores[:, -1:].clamp(0, 1)
            after = (1 - stance.yielding * claim) * before + claim * SHARPNESS * scores[:, :-1] + of_added
            wrong = (after.argmax(1) != self.targets).float()
            lost = _mean(wrong - was_wrong.float(), ~self.recent)
            missed = _mean(wrong, self.recent & ~of_new_class)
            missed += 2 * float(self.is_new.float().mean()) * _mean(wrong, of_new_class)
            return missed + lost + _DEARLY * max(0, lost - allowed) + _CAUTION * stances.index(stance)

        return min(stances, key=cost)

    def _fused(self, opinions: list[Opinions], trust: Tensor, rule: Rule) -> Tensor:
        """Return the learners' scores (N, K), weighed on some of the remembered rows."""
        voices = Voices.of([self.adapter.inherited(each) for each in opinions], trust)
        weights = Weights(len(opinions), len(trust), len(self.is_new), rule).to(trust.device)
        if len(old := (~self.recent).nonzero()[:, 0]):
            some = old[:: len(old) // 256 + 1]
            weights.fit(Voices.joined([voices], some), self.targets[some], typical=False)
        return weights(voices).log_concentration


def _mean(values: Tensor, rows: Tensor) -> float:
    return float(values[rows].mean()) if rows.any() else 0.0
