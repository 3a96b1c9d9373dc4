"""A view's own values as its features."""

from math import prod
from typing import ClassVar

from pydantic import Field
from torch import Tensor

from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Encoder, EncoderModule
from fusion_engine.components.scaling import Standardiser
from fusion_engine.data.views import ViewSpec


def flat_width(encoder: Encoder, view: ViewSpec) -> int:
    """Return the number of values in a row, for an encoder that takes them as one vector."""
    if view.is_image:
        raise SettingsError(f'View "{view.name}" holds images, which "{encoder.name}" can\'t take. Use timm.')
    return prod(view.shape)


class Identity(Encoder):
    """Passes the values straight to the head, which makes the view's model linear."""

    name: ClassVar[str] = "identity"
    standardise: bool = Field(True, description="Centre and scale each column by the training rows.")

    def build(self, view: ViewSpec) -> EncoderModule:
        return IdentityModule(flat_width(self, view), self.standardise)


class IdentityModule(EncoderModule):
    def __init__(self, width: int, standardise: bool) -> None:
        super().__init__()
        self.width = width
        self.standardise = standardise
        self.standardiser = Standardiser(width)

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        if self.standardise:
            self.standardiser.adapt(rows.flatten(1))

    def prepare(self, rows: Tensor) -> Tensor:
        return self.standardiser(rows.flatten(1))

    def forward(self, rows: Tensor) -> Tensor:
        return rows
