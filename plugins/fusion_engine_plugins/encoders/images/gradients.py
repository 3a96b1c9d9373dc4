"""Features that need no weights, for strokes and outlines, where ImageNet backbones do poorly."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fusion_engine_plugins.encoders.images.backbone import ImageEncoder


class OrientedGradients(ImageEncoder):
    """Histograms of oriented gradients on a grid of overlapping cells. It has no weights."""

    name: ClassVar[str] = "hog"
    frozen: bool = Field(True, description="Compute the features once, and cache them.")
    size: int = Field(28, ge=8, le=2048, description="The side, in pixels, that images are resized to.")
    cell: int = Field(4, ge=1, description="Pixels between the centres of cells.")
    orientations: int = Field(8, ge=3, le=64, description="Directions that a gradient is sorted into.")
    deskew: bool = Field(False, description="First centre bright strokes, and shear them upright.")

    def network(self) -> nn.Module:
        return _Histograms(self)

    def statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        return (0.0,) * 3, (1.0,) * 3


class _Histograms(nn.Module):
    directions: Tensor
    window: Tensor

    def __init__(self, options: OrientedGradients) -> None:
        super().__init__()
        self.cell, self.deskew = options.cell, options.deskew
        angles = torch.arange(options.orientations).view(-1, 1, 1, 1) * 2 * math.pi / options.orientations
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        tent = torch.bartlett_window(2 * options.cell + 3, periodic=False)[1:-1]
        self.register_buffer("directions", angles.cos() * sobel + angles.sin() * sobel.T)
        self.register_buffer("window", torch.outer(tent, tent).repeat(options.orientations, 1, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        grey = image.mean(1, keepdim=True)
        if self.deskew:
            grey = _upright(grey)
        edges = functional.conv2d(functional.pad(grey, (1, 1, 1, 1), "replicate"), self.directions).relu()
        # Cubing narrows each direction's share; the divisor brings the total back to the gradient's size.
        votes = edges**3 / (edges.square().sum(1, keepdim=True) + 1e-6)
        cells = functional.conv2d(votes, self.window, None, self.cell, self.cell, groups=len(self.window))
        return functional.normalize(cells.flatten(1), dim=1)


def _upright(grey: Tensor) -> Tensor:
    """Return images (B, 1, S, S) with their brightness centred, and its x uncorrelated with its y."""
    x = torch.linspace(-1, 1, grey.shape[-1], device=grey.device)
    y = x[:, None]
    mass = grey / grey.sum((2, 3), keepdim=True).clamp_min(1e-6)

    def mean(values: Tensor) -> Tensor:
        return (mass * values).sum((2, 3), keepdim=True)

    slant = mean((x - mean(x)) * (y - mean(y))) / (mean((y - mean(y)).square()) + 1e-3)
    sources = torch.broadcast_tensors(x + mean(x) + slant * y, y + mean(y))
    return functional.grid_sample(grey, torch.stack(sources, -1)[:, 0], align_corners=True)
