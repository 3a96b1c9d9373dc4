"""A small trained encoder of windows of raw readings."""

from itertools import pairwise
from typing import ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Encoder, EncoderModule
from fusion_engine.components.scaling import Standardiser
from fusion_engine.data.views import ViewSpec


class Conv1d(Encoder):
    """Strided convolutions along time, pooled over the window, beside each channel's level and spread."""

    name: ClassVar[str] = "conv1d"
    channels: tuple[PositiveInt, ...] = Field((32, 64), min_length=1, description="Width of each layer.")
    kernel: int = Field(5, ge=1, description="Readings that a convolution spans.")

    def build(self, view: ViewSpec) -> EncoderModule:
        if view.kind != "series":
            raise SettingsError(f'"conv1d" takes series (T, C), but view "{view.name}" is {view.kind}.')
        return Conv1dModule(view.shape[-1], self)


class Conv1dModule(EncoderModule):
    def __init__(self, inputs: int, options: Conv1d) -> None:
        super().__init__()
        self.width = 2 * (options.channels[-1] + inputs)
        self.standardiser = Standardiser(inputs)
        self.layers = nn.ModuleList(
            nn.Conv1d(*sizes, options.kernel, stride=2, padding=options.kernel // 2)
            for sizes in pairwise((inputs, *options.channels))
        )

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        self.standardiser.adapt(rows)

    def prepare(self, rows: Tensor) -> Tensor:
        return self.standardiser(rows).transpose(1, 2).contiguous()

    def forward(self, rows: Tensor) -> Tensor:
        level = rows.mean(-1)
        spread = (rows - level.unsqueeze(-1)).abs().mean(-1).add(0.01).log()
        for layer in self.layers:
            rows = layer(rows).relu()
        return torch.cat([rows.mean(-1), rows.amax(-1), level, spread], -1)
