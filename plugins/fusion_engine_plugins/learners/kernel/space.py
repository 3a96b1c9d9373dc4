"""One view's vectors as points, between which distance means unlikeness whatever the view's units."""

import torch
from torch import Tensor, nn

from fusion_engine.components.scaling import Whitener, rooted
from fusion_engine.components.shortcuts import linear

_DIRECTIONS, _KEPT_DIRECTIONS = 64, 160
# A view with fewer entries than this share is read as counts of words.
_SPARSE, _FEWEST_WORDS = 0.2, 50
# The mean square length of a point, so that the mean square distance between two is 1.
USUAL_SQUARE = 0.5


class Space(nn.Module):
    """Takes roots of what is never negative, whitens, and evens out lengths. Sparse views get tf-idf.

    anchors: (D, M) the training rows that a reading is compared with, as points; 0 for a missing one.
    has_categories: its zeros may be those of categories beside measurements, and so are no sign of words.
    """

    compressed: Tensor
    softness: Tensor
    centre: Tensor
    gain: Tensor
    anchors: Tensor

    def __init__(self, width: int, has_categories: bool = False) -> None:
        super().__init__()
        self.may_be_words = width >= _FEWEST_WORDS and not has_categories
        self.whitener = Whitener(width, _DIRECTIONS)
        self.register_buffer("compressed", torch.zeros(width))
        self.register_buffer("softness", torch.ones(()))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("anchors", torch.empty(0))

    def adapt(self, rows: Tensor, targets: Tensor | None) -> None:
        """Learn the scaling from rows (N, D). Given their classes, it damps what varies within one."""
        if len(rows) < 2:
            return
        width, entries = rows.shape[1], rows.count_nonzero(0)
        self.compressed.copy_(rows.amin(0) >= 0)
        if self.may_be_words and entries.sum() < _SPARSE * rows.numel():
            self.whitener.standardiser.gain.copy_(((1 + len(rows)) / (1 + entries)).log() + 1)
            self.softness.fill_(1e-12)
        else:
            self.whitener.adapt(rooted(rows, self.compressed), targets, shrinkage=1)
            # In many dimensions length is mostly noise. In a few it tells classes apart, and is kept.
            self.softness.fill_(64 / width)
        directions = self._directions(rows)
        self.centre.copy_(directions.mean(0))
        square = (directions - self.centre).square().sum(1).mean()
        self.gain.copy_((USUAL_SQUARE / square.clamp_min(1e-4)).sqrt())

    def forward(self, rows: Tensor) -> Tensor:
        return (self._directions(rows) - self.centre) * self.gain

    def _directions(self, rows: Tensor) -> Tensor:
        white = self.whitener(rooted(rows, self.compressed))
        return white * (white.square().sum(1, keepdim=True) + self.softness).rsqrt()


class FamilySpace(nn.Module):
    """Scales features that an encoder has standardised, so that each family has its share of a distance.

    directions: (D, 160) the widest, to which a wide view is cut once its families are weighed. Each reading
    is compared with every anchor, so that spares most of the time and of the model's size.
    """

    centre: Tensor
    gain: Tensor
    directions: Tensor
    anchors: Tensor

    def __init__(self, families: dict[str, int]) -> None:
        super().__init__()
        self.families, self.widths = families, list(families.values())
        self.register_buffer("centre", torch.zeros(sum(self.widths)))
        self.register_buffer("gain", torch.ones(sum(self.widths)))
        self.register_buffer("directions", torch.empty(0))
        self.register_buffer("anchors", torch.empty(0))

    def adapt(self, rows: Tensor, targets: Tensor | None) -> None:
        """Give every family the usual mean square."""
        if len(rows) < 2:
            return
        variance, mean = torch.var_mean(rows, 0, correction=0)
        self.centre.copy_(mean)
        self.directions = rows.new_empty(0)
        for gain, own in zip(self.gain.split(self.widths), variance.split(self.widths), strict=True):
            gain.fill_((USUAL_SQUARE / own.sum().clamp_min(1e-4)).sqrt())

    def share_out(self, shares: Tensor, rows: Tensor) -> None:
        """Give the families these shares (F,) of the usual mean square; keep the widest directions."""
        for gain, share in zip(self.gain.split(self.widths), shares, strict=True):
            gain *= share.sqrt()
        if min(rows.shape) > 2 * _KEPT_DIRECTIONS:
            self.directions = torch.svd_lowrank(self(rows), _KEPT_DIRECTIONS, niter=1)[2].contiguous()

    def forward(self, rows: Tensor) -> Tensor:
        points = (rows - self.centre) * self.gain
        return linear(points, self.directions.T) if len(self.directions) else points
