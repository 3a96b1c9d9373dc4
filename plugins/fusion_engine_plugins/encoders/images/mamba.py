"""A selective state-space model as an encoder."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fusion_engine.basics.errors import PluginError
from fusion_engine_plugins.encoders.images.backbone import ImageEncoder


class Mamba(ImageEncoder):
    """Mamba blocks (Gu and Dao 2023) that scan an image's patches, trained from scratch. Runs on a CPU."""

    name: ClassVar[str] = "mamba"
    size: int = Field(64, ge=8, le=2048, description="The side, in pixels, that images are resized to.")
    patch: int = Field(8, ge=1, description="The side of a patch, in pixels.")
    width: int = Field(64, ge=1, le=2048, description="Features for each patch, and for the image.")
    layers: int = Field(2, ge=1, le=48, description="Blocks; they scan forwards and backwards in turn.")
    states: int = Field(8, ge=1, le=256, description="Size of each channel's hidden state.")

    def network(self) -> nn.Module:
        try:
            from mambapy.mamba import MambaConfig, ResidualBlock
        except ImportError as error:
            raise PluginError('The encoder "mamba" needs mambapy. Run: pip install mambapy') from error
        config = MambaConfig(d_model=self.width, n_layers=self.layers, d_state=self.states)
        return _PatchScanner(self, [ResidualBlock(config) for _ in range(self.layers)])


class _PatchScanner(nn.Module):
    def __init__(self, options: Mamba, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, options.width, options.patch, stride=options.patch)
        self.position = nn.Parameter(0.02 * torch.randn((options.size // options.patch) ** 2, options.width))
        self.blocks = nn.ModuleList(blocks)
        self.norm = nn.LayerNorm(options.width)

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.patches(image).flatten(2).mT + self.position
        for block in self.blocks:
            tokens = block(tokens).flip(1)
        return self.norm(tokens).mean(1)
