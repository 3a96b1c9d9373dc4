"""The built-in image backbones."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.encoders.images.gradients import OrientedGradients
from fusion_engine_plugins.encoders.images.libraries import Timm, Torchvision
from fusion_engine_plugins.encoders.images.mamba import Mamba
from fusion_engine_plugins.encoders.images.unet import UNet


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Timm, Torchvision, UNet, Mamba, OrientedGradients]
