"""The baseline for fusing: Dempster's rule folded pair by pair, as the field's scripts write it."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor


def _combine_two(first: Tensor, second: Tensor) -> Tensor:
    classes = first.shape[1]
    beliefs, doubts = [], []
    for concentration in (first, second):
        strength = torch.sum(concentration, dim=1, keepdim=True)
        beliefs.append((concentration - 1) / strength)
        doubts.append(classes / strength)
    outer = torch.bmm(beliefs[0].view(-1, classes, 1), beliefs[1].view(-1, 1, classes))
    conflict = torch.sum(outer, dim=(1, 2)) - torch.diagonal(outer, dim1=-2, dim2=-1).sum(-1)
    agreement = (1 - conflict).view(-1, 1)
    belief = (beliefs[0] * beliefs[1] + beliefs[0] * doubts[1] + beliefs[1] * doubts[0]) / agreement
    doubt = doubts[0] * doubts[1] / agreement
    return belief * (classes / doubt) + 1


def pairwise_dempster(concentrations: Sequence[Tensor]) -> Tensor:
    """Return the fused concentrations (B, K) of one (B, K) tensor per view."""
    return reduce(_combine_two, concentrations)
