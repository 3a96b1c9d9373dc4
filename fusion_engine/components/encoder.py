"""The component that turns a view's rows into features."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from fusion_engine.components.base import Component
from fusion_engine.data.crops import centre_crop, crop_at
from fusion_engine.data.views import ViewSpec

_CPU_HAS_BFLOAT16 = torch.cpu.get_capabilities().get("avx512_bf16", False)


class EncoderModule(nn.Module):
    """Maps rows (B, *view.shape) to features (B, width), as `module(module.prepare(rows))`.

    Rows hold the stored values, as float32 or (for 8-bit images) uint8, so the module normalises
    them. Images arrive cropped, and so smaller than `view.shape`.

    frozen: true if nothing in it trains. Its features are then computed once, and cached.
    families: for standardised features of several sorts, the name and width of each sort, in order.
        The novelty holds those whose names end alike after a comma against the others.
    any_length: true if it takes sounds that are shorter or longer than the view's rows.
    """

    width: int
    frozen: bool = False
    families: dict[str, int] | None = None
    any_length: bool = False

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        """Learn statistics, such as a mean, from a sample of the training rows and their classes.

        A frozen module serves every fold, so its `targets` are all 0. A frozen one for images isn't asked.
        """

    def prepare(self, rows: Tensor) -> Tensor:
        """Do the first part of the work, where nothing trains. Training does it once, not each epoch."""
        return rows

    def features_of(self, rows: Tensor) -> Tensor:
        """Do both parts of the work. Override it where they are quicker folded into one."""
        return self(self.prepare(rows))

    def load_pretrained(self) -> None:
        """Fetch starting weights. Called before training, but not for a saved model, which has its own."""


class Encoder(Component):
    """Turns one view into features."""

    kind: ClassVar[str] = "encoder"

    @abstractmethod
    def build(self, view: ViewSpec) -> EncoderModule:
        """Return a new module for this view, or raise `SettingsError` if its kind doesn't suit."""


def encode_images(
    encoder: EncoderModule, images: Tensor, crop: float, places: Tensor | None = None
) -> Tensor:
    """Return float32 features of images cropped at `places`, or centrally."""
    cropped = centre_crop(images, crop) if places is None else crop_at(images, crop, places)
    # A CPU predicts in float32, so that its answers are those of an export.
    in_bfloat16 = _CPU_HAS_BFLOAT16 and encoder.training
    if images.is_cuda:  # torch's own check for bfloat16 would split a compiled graph.
        in_bfloat16 = torch.cuda.get_device_properties(images.device).major >= 8
    if not in_bfloat16:
        return encoder.features_of(cropped)
    with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
        return encoder.features_of(cropped).float()
