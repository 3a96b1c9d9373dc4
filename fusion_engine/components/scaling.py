"""Scalings learned from training rows, for encoders and the gate."""

import torch
from torch import Tensor, nn

from fusion_engine.components.shortcuts import linear, surely


def rooted(rows: Tensor, columns: Tensor) -> Tensor:
    """Take the root of the columns marked 1. Counts and energies vary more where large; it evens that out."""
    if surely(columns == 0):
        return rows
    roots = rows.sign() * rows.abs().sqrt()
    return roots if surely(columns > 0) else torch.where(columns > 0, roots, rows)


class Standardiser(nn.Module):
    """Centres and scales the last axis, column by column."""

    mean: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def adapt(self, rows: Tensor) -> None:
        rows = rows.flatten(0, -2).double()
        mean = rows.mean(0)
        variance = (rows - mean).square().mean(0)
        # A rare word has a tiny deviation, so a sparse column is scaled by the size of its entries.
        spread = (variance / (rows != 0).double().mean(0).clamp_min(1 / len(rows))).sqrt()
        varies = spread > 1e-6 * mean.abs()
        fallback = spread[varies].median() if varies.any() else spread.new_ones(())
        self.mean.copy_(mean)
        self.gain.copy_(1 / torch.where(varies, spread, mean.abs().maximum(fallback)))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).mul_(self.gain)


class Whitener(nn.Module):
    """Standardises rows (B, D), then damps their `rank` widest directions, to a mean square of 1.

    Given classes, it damps the directions in which a class varies, and so stresses those between
    classes. The fewer rows there are for their width, the less it trusts those directions.
    """

    directions: Tensor
    damping: Tensor

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.standardiser = Standardiser(width)
        self.register_buffer("directions", torch.zeros(width, min(width, rank)))
        self.register_buffer("damping", torch.zeros(min(width, rank), width))

    def adapt(self, rows: Tensor, targets: Tensor | None = None, shrinkage: float = 0.1) -> None:
        self.standardiser.adapt(rows)
        residual = self.standardiser(rows)
        if targets is not None:
            counts = targets.bincount().clamp_min(1).unsqueeze(1)
            # A GPU adds in no fixed order, so a seed wouldn't repeat a fit there.
            sums = torch.zeros(len(counts), rows.shape[1], dtype=residual.dtype)
            sums = sums.index_add(0, targets.cpu(), residual.cpu()).to(rows.device)
            residual = residual - (sums / counts)[targets]
        rank = min(len(rows), len(self.damping))
        _, lengths, directions = torch.svd_lowrank(residual, q=rank, niter=1)
        variances = lengths.square()
        floor = residual.square().sum() * max(shrinkage / rows.shape[1], 1 / len(rows)) + 1e-12
        kept = ((variances[-1] + floor) / (variances + floor)).sqrt()
        self.directions.zero_()[:, :rank] = directions
        self.damping.copy_(self.directions.T)[:rank] *= (kept - 1).unsqueeze(1)
        size = self(rows).square().mean().sqrt()
        self.standardiser.gain /= torch.where(size > 1e-6, size, 1)

    def forward(self, rows: Tensor) -> Tensor:
        standard = self.standardiser(rows)
        return linear(linear(standard, self.directions.T), self.damping.T) + standard

    def folded_into(self, weight: Tensor) -> Tensor:
        """Return the weight (H, D) that does to centred rows what `weight` does to whitened ones."""
        return torch.addmm(weight, weight @ self.damping.T, self.directions.T) * self.standardiser.gain
