"""Scales the row that describes a point cloud, and tells the learners its parts."""

from typing import ClassVar

from torch import Tensor

from fusion_engine.basics.cloud_shape import PARTS, WIDTH
from fusion_engine.basics.errors import SettingsError
from fusion_engine.components import Encoder, EncoderModule, ViewSpec
from fusion_engine.components.scaling import Standardiser


class Cloud(Encoder):
    """A point cloud's description, standardised, in families whose worth a kernel learns."""

    name: ClassVar[str] = "cloud"

    def build(self, view: ViewSpec) -> EncoderModule:
        if view.kind != "points":
            raise SettingsError(f'"{self.name}" takes points, but view "{view.name}" is {view.kind}.')
        return CloudModule(view.shape[0])


class CloudModule(EncoderModule):
    frozen = True

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, self.standardiser = width, Standardiser(width)
        self.families = PARTS | ({"further columns": width - WIDTH} if width > WIDTH else {})

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        self.standardiser.adapt(rows)

    def forward(self, rows: Tensor) -> Tensor:
        return self.standardiser(rows)
