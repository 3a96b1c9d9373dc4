"""Turns stored colour, grey or depth pixels into what an ImageNet backbone expects."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_NEAREST_MM, _FARTHEST_MM = 100, 65_535
# Relief under about 1% of the distance is a depth sensor's noise, and is not stretched to full contrast.
_LEAST_RELIEF = 0.01


class Pixels(nn.Module):
    """Maps (B, H, W, 3) colour, or (B, H, W) grey or depth, to normalised (B, 3, size, size)."""

    mean: Tensor
    std: Tensor

    def __init__(self, kind: str, size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.kind, self.size = kind, size
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        if self.kind == "depth":
            image = paint_depth(rows)
        else:
            image = (rows.permute(0, 3, 1, 2) if self.kind == "colour" else rows[:, None]) / 255
        height, width = image.shape[-2:]
        if (height, width) != (self.size, self.size):
            shrinks = max(height, width) > self.size
            image = functional.interpolate(image, (self.size, self.size), mode="bilinear", antialias=shrinks)
        return ((image - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def paint_depth(depth_mm: Tensor) -> Tensor:
    """Return depth (B, H, W) as an image (B, 3, H, W) in [0, 1], black where there is no reading.

    The channels are relief (distance relative to the rest of the image), shading (how squarely the surface
    faces the camera) and distance itself. All come from the logarithm, so the first two are the same for an
    apple at arm's length and a hall, and the third still tells them apart.
    """
    valid = (depth_mm > 0).float()[:, None]
    log_depth = depth_mm.clamp_min(1).log()[:, None]

    def average(values: Tensor) -> Tensor:
        return (values * valid).sum((2, 3), keepdim=True) / valid.sum((2, 3), keepdim=True).clamp_min(1)

    centred = log_depth - average(log_depth)
    relief = torch.sigmoid(-1.5 * centred / (average(centred.square()) + _LEAST_RELIEF**2).sqrt())
    slope = torch.sqrt(_change(log_depth, valid).square() + _change(log_depth.mT, valid.mT).mT.square())
    shading = 1 / (1 + slope / (average(slope) + _LEAST_RELIEF / depth_mm.shape[-1]))
    distance = (log_depth - math.log(_NEAREST_MM)) / math.log(_FARTHEST_MM / _NEAREST_MM)
    return torch.cat([relief, shading, distance.clamp(0, 1)], 1) * valid


def _change(values: Tensor, valid: Tensor) -> Tensor:
    """Return the difference between each pixel's right and left neighbours; 0 beside a hole or an edge."""
    values, valid = functional.pad(values, (1, 1)), functional.pad(valid, (1, 1))
    return (values[..., 2:] - values[..., :-2]) * valid[..., 2:] * valid[..., :-2]
