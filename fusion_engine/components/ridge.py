"""Kernel ridge regression, and in closed form what it would be without some of its rows."""

from typing import cast

import torch
from torch import Tensor


def likeness(distances: Tensor | float, narrowness: Tensor | float) -> Tensor:
    """The Cauchy kernel of squared distances. It mixes Gaussians of all widths, so its own matters little."""
    return cast(Tensor, distances * narrowness).add_(1).reciprocal_()


def exact_ridge(gram: Tensor, targets: Tensor, noise: Tensor, left_out: Tensor) -> Tensor:
    """Return coefficients (1 + F, N, K): those from all rows, then for each fold from the rows it keeps.

    gram: (N, N), of which only the lower triangle is read; it is spoilt. noise: (N,) ridge over weight.
    left_out: (F, N). With A the inverse of gram + noise, leaving out the rows I takes A[:, I] A[I, I]⁻¹ a[I]
    from the coefficients a. It is quickest when those rows come last.
    """
    gram.diagonal().add_(noise)
    factor = torch.linalg.cholesky(gram)
    whole = solved(factor, targets)
    if not left_out.any():
        return whole.expand(1 + len(left_out), -1, -1)
    first = int(left_out.any(0).nonzero()[0])
    corner = torch.cholesky_inverse(factor[first:, first:])
    errors = targets.new_zeros(len(targets), len(left_out), targets.shape[1])
    for fold, rows in enumerate(left_out):
        errors[rows, fold] = torch.linalg.solve(corner[rows[first:]][:, rows[first:]], whole[rows])
    shifts = solved(factor, errors.flatten(1)).view_as(errors).transpose(0, 1)
    return torch.cat([whole.unsqueeze(0), (whole - shifts) * ~left_out.unsqueeze(-1)])


def regressed(alike: Tensor, usual: Tensor | float, coefficients: Tensor) -> Tensor:
    """Return `alike @ coefficients`, for a kernel (..., B, M) whose values lie around `usual`. It is spoilt.

    Large coefficients nearly cancel under a wide kernel, and a plain float32 sum would lose most digits.
    """
    total = coefficients.sum(-2, keepdim=True, dtype=torch.float64).to(alike.dtype)
    return alike.sub_(usual) @ coefficients + usual * total


def solved(factor: Tensor, values: Tensor) -> Tensor:
    """As `torch.cholesky_solve`, which would copy the factor first."""
    halfway = torch.linalg.solve_triangular(factor, values, upper=False)
    return torch.linalg.solve_triangular(factor.mT, halfway, upper=True)
