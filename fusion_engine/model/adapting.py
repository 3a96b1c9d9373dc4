"""Fits the adapter on remembered and new rows, and chooses on held-out ones how far it reaches."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fusion_engine.components import Opinions
from fusion_engine.model.adapter import Adapter
from fusion_engine.model.memory import Memory, places_within
from fusion_engine.model.votes import Votes

_OLD_ANCHORS, _ANCHORS_A_CLASS, _MOST_ANCHORS = 768, 16, 1536
# How loud the new rows' votes are, where they are added to the learners' opinions.
_ADDED = 1.6
# Past the accuracy that remembered rows may lose, each point counts for this many.
_DEARLY = 20


class Stance(NamedTuple):
    """reach: the factor on the adapter's claims. yielding: as in `Adapter`.

    boost: a new class's votes are raised by this power of how much rarer than others it is.
    """

    reach: float
    yielding: float = 1.0
    boost: float = 0.0


class Ladder(NamedTuple):
    """Stances from the likeliest to suit on. Held-out rows must show `caution` of gain for each step down.

    allowed: the accuracy that remembered rows may lose.
    """

    stances: list[Stance]
    caution: float
    allowed: float


_ADAPTING = Ladder(
    [Stance(3, 0.3), Stance(3, 0.6), Stance(3), Stance(1.5, 0.3), Stance(1.5), Stance(0.5, 0.3), Stance(0)],
    caution=0.004,
    allowed=0.006,
)
_FOR_NEW_CLASSES = Ladder(
    [Stance(3, 1, step / 10) for step in range(9, -1, -1)], caution=0.008, allowed=0.015
)


def anchor_rows(memory: Memory) -> Tensor:
    """Return the rows that the adapter keeps: all new ones and some old, with the classes evenly."""
    old = min(_MOST_ANCHORS, max(_OLD_ANCHORS, _ANCHORS_A_CLASS * len(memory["targets"].unique())))
    chosen = []
    for among, most in ((~memory["recent"], old), (memory["recent"], _MOST_ANCHORS)):
        rows = among.nonzero()[:, 0]
        places = places_within(memory["targets"][rows], torch.randperm(len(rows)))
        chosen.append(rows[places.argsort(stable=True)[:most]])
    return torch.cat(chosen)


class Adapting:
    """Fits an adapter on the memory's `anchors`, all but its stance.

    beside: by fold, other rows that share readings with it. opinions: the learners', of the held-out rows.
    """

    def __init__(
        self,
        adapter: Adapter,
        memory: Memory,
        anchors: Tensor,
        beside: Mapping[int, Tensor],
        opinions: list[Opinions],
    ) -> None:
        device, held, recent, targets = (
            adapter.own.device,
            memory.held_out,
            memory["recent"],
            memory["targets"],
        )
        is_new = adapter.get_buffer("known").sum(0).cpu() == 0
        # A new class shows which columns tell it apart. Its rows are then tested in a fit that didn't look.
        tried = [(adapter, held, ~recent)]
        if is_new.any() and (held & recent).any():
            tried = [
                (adapter, held & ~recent, ~recent | is_new[targets]),
                (deepcopy(adapter), held & recent, ~recent),
            ]
        self.fits = [Votes(own, memory, anchors, tested, shaping, beside) for own, tested, shaping in tried]
        self.parts = [tested[held].to(device) for _, tested, _ in tried]
        self.order = torch.cat([part.nonzero()[:, 0] for part in self.parts]).argsort()
        self.views = torch.cat([fit.views for fit in self.fits], 1)[:, self.order]
        counts = targets[anchors].bincount(minlength=len(is_new)).clamp_min(1)
        self.rarity = torch.where(is_new, counts[~is_new].median() / counts, 1).clamp(1, 8)
        self.adapter, self.opinions, self.is_new = adapter, opinions, is_new
        self.targets, self.recent = targets[held], recent[held]
        self.ladder = _FOR_NEW_CLASSES if is_new.any() else _ADAPTING
        self.usual = self.ladder.stances[3 if is_new.any() else 0]

    def take(self, stance: Stance) -> list[Opinions]:
        """Give the adapter a stance. Return all opinions of the held-out rows, its own from the folds."""
        adapter, coefficients = self.adapter, self.fits[0].coefficients[:, 0]
        mixing = self._mixing(stance).to(coefficients)
        adapter.own.copy_(coefficients[:-1] @ mixing)
        adapter.joint.copy_(coefficients[-1] @ mixing)
        adapter.yielding.fill_(stance.yielding)

        def joint(trust: Tensor) -> Tensor:
            votes = [fit.joint(trust[:, part]) for fit, part in zip(self.fits, self.parts, strict=True)]
            return torch.cat(votes)[self.order] @ mixing

        return adapter.blended(self.opinions, self.views @ mixing, joint)

    def best(self, fuse: Callable[[list[Opinions]], Tensor]) -> Stance:
        """Return the stance under which `fuse` gives the best scores (N, K), for old rows and for new."""

        def errors(stance: Stance) -> list[float]:
            wrong = (fuse(self.take(stance)).argmax(1).cpu() != self.targets).float()
            of_new_class = self.is_new[self.targets]
            kinds = (~self.recent, self.recent & ~of_new_class, of_new_class)
            return [float(wrong[rows].mean()) if rows.any() else 0.0 for rows in kinds]

        (stances, caution, allowed), alone = self.ladder, errors(Stance(0))[0]

        def cost(stance: Stance) -> float:
            old, known, new = errors(stance)
            missed = old + known + 2 * float(self.is_new.float().mean()) * new
            return missed + _DEARLY * max(0, old - alone - allowed) + caution * stances.index(stance)

        return min(stances, key=cost)

    def _mixing(self, stance: Stance) -> Tensor:
        """Return the matrix (2 K, K + 1) from the old and the new rows' votes to the scores and the claim.

        As far as the learners don't yield, they speak for the old rows, and it adds only the new ones.
        """
        boosts, loudness = self.rarity**stance.boost, stance.yielding + _ADDED * (1 - stance.yielding)
        # The claim is full a little before a new class outvotes the rest, at 1 / (1 + boost) of the votes.
        claims = stance.reach * torch.where(self.is_new, 0.45 * (1 + boosts), 1).unsqueeze(1)
        of_old = pad(stance.yielding * torch.eye(len(boosts)), (0, 1))
        return torch.cat([of_old, torch.cat([loudness * boosts.diag(), claims], 1)])
