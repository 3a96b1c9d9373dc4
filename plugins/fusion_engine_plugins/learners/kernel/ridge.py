"""Kernel ridge regression, and in closed form what it would be without some of its rows.

It minimises sum_i w_i |f(x_i) - y_i|² + ridge |f|², and returns coefficients (1 + F, M, K): those from
all rows, then for each of F folds those from the rows that it keeps. Of a
symmetric matrix they read only the lower triangle.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fusion_engine.components.ridge import solved

_ROWS_AT_ONCE = 2048


def anchored_ridge(
    likeness: Callable[[Tensor], Tensor], among: Tensor, targets: Tensor, noise: Tensor, left_out: Tensor
) -> Tensor:
    """Solve over M anchors, in time linear in the N rows (the subset of regressors).

    likeness: gives the kernel (B, M) between some numbered rows and the anchors. among: (M, M) the anchors'.
    """
    # Rows that the same folds leave out are summed once, for all of them.
    parts, part_of = torch.cat([left_out.new_zeros(1, len(targets)), left_out]).unique(
        dim=1, return_inverse=True
    )
    # The floor keeps the coefficients of nearly equal anchors small enough for float32.
    prior = among.double() + 1e-3 * torch.eye(len(among), device=among.device)
    squares = prior.repeat(len(parts), 1, 1)
    sums = prior.new_zeros(len(parts), len(among), targets.shape[1])
    for part, kept in enumerate(~parts.T):
        square, total = torch.zeros_like(prior), torch.zeros_like(sums[0])
        for rows in (part_of == part).nonzero().squeeze(1).split(_ROWS_AT_ONCE):
            scale = noise[rows, None].double().rsqrt()
            features = likeness(rows) * scale
            square.addmm_(features.T, features)
            total.addmm_(features.T, targets[rows] * scale)
        squares[kept] += square
        sums[kept] += total
    return solved(torch.linalg.cholesky(squares), sums).float()


def held_out_scores(gram: Tensor, targets: Tensor, noise: Tensor, groups: Tensor | None) -> Tensor:
    """Return (..., N, K) what each row is given by the fit without it, or without its group.

    gram: (..., N, N). noise: (..., N). Gradients flow through it.
    """
    inverse = torch.linalg.inv(gram + noise.diag_embed())
    coefficients = inverse @ targets
    if groups is None:
        return targets - coefficients / inverse.diagonal(dim1=-2, dim2=-1).unsqueeze(-1)
    return targets - torch.linalg.solve(inverse * (groups.unsqueeze(1) == groups), coefficients)
