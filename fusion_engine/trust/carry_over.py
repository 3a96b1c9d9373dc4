"""Finds the views whose lessons don't carry over from one group of rows to another, such as between days."""

from collections.abc import Callable

import torch
from scipy.special import stdtrit
from torch import Tensor

from fusion_engine.opinion import Opinion
from fusion_engine.trust.scales import surprise

# A view is suspect if it misleads on this share of the groups, and is likely worse than the best one.
_MISLED_SHARE, _LIKELY = 0.2, 0.85
# It then stays only if the fusion's loss would be this many times greater without it.
_MISSED = 1.02


def carrying_views(
    views: Opinion, targets: Tensor, groups: Tensor, losses: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return (V, 1): 0 for a view that does worse than a guess on some groups, and is not missed.

    The rows of a group share its accidents, so it is groups that count as evidence, and not rows.
    views: (V, N, K) held-out opinions. losses: gives each row's loss (N,) when only some views are fused.
    """
    _, group_of, sizes = groups.cpu().unique(return_inverse=True, return_counts=True)

    def by_group(values: Tensor) -> Tensor:
        """Return the means (..., G) of values (..., N). A GPU would add them in no fixed order."""
        return (
            torch.zeros(*values.shape[:-1], len(sizes)).index_add(-1, group_of, values.float().cpu()) / sizes
        )

    kept = views.weight.new_ones(len(views.weight), 1)
    guess = (targets.bincount(minlength=views.classes) + 1).log().expand_as(views.weight[0])
    gains = by_group(surprise(guess, targets) - surprise(views.weight + guess, targets))
    *order, best = gains.mean(1).argsort().tolist()
    misled = (gains < -0.01).sum(1) >= _MISLED_SHARE * len(sizes)
    worse = [view for view in order if _is_positive(gains[best] - gains[view], _LIKELY)]
    # Where even the best view misleads, the groups are just hard, and every view is needed.
    suspects = [view for view in worse if misled[view] and not misled[best]]
    current = by_group(losses(kept)).mean() if suspects else 0
    for view in suspects:
        fewer = kept.index_fill(0, torch.tensor(view, device=kept.device), 0)
        if (without := by_group(losses(fewer)).mean()) < _MISSED * current:
            kept, current = fewer, without
    return kept


def _is_positive(values: Tensor, confidence: float) -> bool:
    """Student's one-sided test of their mean."""
    count = len(values)
    return count > 1 and bool(values.mean() > stdtrit(count - 1, confidence) * values.std() / count**0.5)
