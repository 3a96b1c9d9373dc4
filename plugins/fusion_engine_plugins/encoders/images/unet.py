"""A U-Net as an encoder."""

from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fusion_engine_plugins.encoders.images.backbone import ImageEncoder


class UNet(ImageEncoder):
    """A U-Net (Ronneberger et al. 2015), trained from scratch. Features are the mean of each rising level."""

    name: ClassVar[str] = "unet"
    size: int = Field(64, ge=8, le=2048, description="The side, in pixels, that images are resized to.")
    channels: int = Field(16, ge=1, le=256, description="Channels at full size; each level doubles them.")
    levels: int = Field(3, ge=1, le=6, description="How many times the image is halved.")

    def network(self) -> nn.Module:
        return _UNet([self.channels * 2**level for level in range(self.levels + 1)])


class _UNet(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.falling = nn.ModuleList(_block(narrow, wide) for narrow, wide in pairwise([3, *widths]))
        self.rising = nn.ModuleList(_block(wide + narrow, narrow) for wide, narrow in pairwise(widths[::-1]))

    def forward(self, image: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.falling:
            image = block(functional.max_pool2d(image, 2) if skips else image)
            skips.append(image)
        means = [skips.pop().mean((2, 3))]
        for block, skip in zip(self.rising, reversed(skips), strict=True):
            image = block(torch.cat([functional.interpolate(image, skip.shape[2:]), skip], 1))
            means.append(image.mean((2, 3)))
        return torch.cat(means, 1)


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        layers += [nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)
