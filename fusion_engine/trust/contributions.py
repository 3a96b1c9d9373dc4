"""What accuracy each view adds, and how few views would do, from the opinions of held-out rows."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit

from fusion_engine.trust.fitting import HeldOut
from fusion_engine.trust.stack import Trust

Choice = frozenset[int]
# A set of views is enough if it loses no more accuracy than this.
TOLERANCE = 0.01
# Where a size has this many sets or fewer, all are tried. Otherwise only a few promising ones.
_EVERY_SET, _PROMISING = 10, 2


class _Trials:
    """Fuses the held-out rows with only some views shown, as if the others were unplugged."""

    def __init__(self, trust: Trust, held: HeldOut) -> None:
        self.trust, self.held, self._right = trust, held, dict[Choice, np.ndarray]()
        self.every = frozenset(range(len(held.readings.trust)))
        self._opinions = trust.cross_check.pooled(held.opinions).weight * held.readings.trust.unsqueeze(-1)

    def right(self, views: Choice) -> np.ndarray:
        """Return (N,) 1 where the answer is right. A row that has none of these views gets no answer."""
        if views not in self._right:
            held = self.held
            shown = held.targets.new_tensor([[view in views] for view in range(len(self.every))])
            fusion = self.trust.fuse(held.opinions, held.readings.showing(shown))
            is_right = (fusion.fused.weight.argmax(-1) == held.targets) & fusion.usable.any(0)
            self._right[views] = is_right.cpu().numpy().astype(np.int64)
        return self._right[views]

    def accuracy(self, views: Choice) -> float:
        return float(self.right(views).mean())

    def best(self, choices: Iterable[Choice]) -> Choice:
        return max(choices, key=self.accuracy)

    def is_enough(self, views: Choice) -> bool:
        return self.accuracy(views) >= self.accuracy(self.every) - TOLERANCE - 1e-9

    def promising(self, views: Choice) -> list[Choice]:
        """Return the likeliest sets of one view more, judged by merely adding up the views' opinions."""
        rest, targets = sorted(self.every - views), self.held.targets
        sums = self._opinions[sorted(views)].sum(0) + self._opinions[rest]
        order = (sums.argmax(-1) == targets).sum(1).argsort(descending=True, stable=True)
        return [views | {rest[place]} for place in order[:_PROMISING].tolist()]

    def margin(self, views: Choice) -> float | None:
        """Return half the 95% interval of what these views lose against all; None if one group can't tell.

        The rows of a group share its accidents, so it is groups that count as evidence.
        """
        held, lost = self.held, self.right(self.every) - self.right(views)
        units = np.arange(len(lost)) if held.groups is None else np.unique_inverse(held.groups.cpu())[1]
        sums = np.bincount(units, lost - lost.mean())
        if (freedom := round(len(sums) * held.worth) - 1) < 1:
            return None
        # As if one more row had differed, since rows that all agree don't prove that all would.
        variance = (np.square(sums).sum() + 1) * (freedom + 1) / freedom / held.worth
        return min(1.0, float(stdtrit(freedom, 0.975) * variance**0.5 / len(lost)))


@torch.no_grad()
def contributions(trust: Trust, held: HeldOut, names: Sequence[str]) -> dict[str, Any]:
    """Return accuracies before any filter, as shares. It takes a few fusions for each view, and no fit.

    views: for each, its accuracy `alone`, and what it `adds` to all the others, give or take `margin`.
    sets: the best set that was found of each size, with its `accuracy` and its `margin` against all views.
    The last is the first that is within `TOLERANCE` of all, and `enough` names its views.
    """
    trials = _Trials(trust, held)
    every, whole = trials.every, trials.accuracy(trials.every)
    views = {
        name: {
            "alone": trials.accuracy(frozenset([view])),
            "adds": whole - trials.accuracy(every - {view}),
            "margin": trials.margin(every - {view}),
        }
        for view, name in enumerate(names)
    }
    sets = [
        {
            "views": [names[view] for view in sorted(chosen)],
            "accuracy": trials.accuracy(chosen),
            "margin": 0.0 if chosen == every else trials.margin(chosen),
        }
        for chosen in _growing_sets(trials)
    ]
    return {
        "samples": len(held.targets),
        "accuracy": whole,
        "views": views,
        "sets": sets,
        "enough": sets[-1]["views"],
    }


def _growing_sets(trials: _Trials) -> list[Choice]:
    every = trials.every
    # Views that tell the class only together look useless alone, but each is missed.
    most_missed = sorted(every, key=lambda view: trials.accuracy(every - {view}))
    found = [trials.best(frozenset([view]) for view in every)]
    while not trials.is_enough(found[-1]):
        size = len(found) + 1
        if comb(len(every), size) <= _EVERY_SET or size == len(every) - 1:
            found.append(trials.best(map(frozenset, combinations(every, size))))
        else:
            found.append(trials.best([*trials.promising(found[-1]), frozenset(most_missed[:size])]))
    # Later views may have made an early one needless.
    for view in reversed(most_missed):
        if view in found[-1] and len(found) > 1 and trials.is_enough(fewer := found[-1] - {view}):
            found[-2:] = [fewer]
    return found
