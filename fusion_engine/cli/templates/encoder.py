"""An encoder for the fusion engine."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Component, Encoder, EncoderModule, hookimpl
from fusion_engine.components.scaling import Standardiser
from fusion_engine.data.views import ViewSpec


class ExampleEncoder(Encoder):
    """One gated linear layer on a standardised vector, or on a series' level, size and roughness."""

    name: ClassVar[str] = "example"
    width: int = Field(64, ge=1, description="The number of features.")

    def build(self, view: ViewSpec) -> EncoderModule:
        if view.is_image:
            raise SettingsError(f'"{self.name}" takes vectors and series, but "{view.name}" holds images.')
        return ExampleEncoderModule(view.shape, self.width)


class ExampleEncoderModule(EncoderModule):
    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.width = width
        self.standardiser = Standardiser(shape[-1])
        self.is_series = len(shape) == 2
        self.layers = nn.Sequential(nn.Linear(shape[-1] * (3 if self.is_series else 1), 2 * width), nn.GLU())

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        """Learn statistics from training rows. Keep them in buffers, so that they are saved."""
        self.standardiser.adapt(rows)

    def prepare(self, rows: Tensor) -> Tensor:
        """Do the work in which nothing trains, on vectors (B, D) or series (B, T, C)."""
        rows = self.standardiser(rows)
        if not self.is_series:
            return rows
        return torch.cat([rows, rows.abs(), (rows - rows.roll(1, 1)).abs()], -1).mean(1)

    def forward(self, rows: Tensor) -> Tensor:
        """Return features (B, width) for prepared rows."""
        return self.layers(rows)


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [ExampleEncoder]
