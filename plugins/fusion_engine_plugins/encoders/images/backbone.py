"""What all image encoders share: pixels in, a network, one vector out."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn

from fusion_engine.basics.errors import PluginError, SettingsError
from fusion_engine.components import Encoder, EncoderModule
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.encoders.images.pixels import IMAGENET_MEAN, IMAGENET_STD, Pixels


class ImageEncoder(Encoder):
    """Resizes and normalises colour, grey or depth images, and passes them through a network."""

    frozen: bool = Field(False, description="Keep the weights fixed, so that features are computed once.")
    size: int = Field(224, ge=8, le=2048, description="The side, in pixels, that images are resized to.")

    @abstractmethod
    def network(self) -> nn.Module:
        """Return a new network from (B, 3, size, size) to (B, width), without downloading anything."""

    def statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        """Return the mean and standard deviation of each channel that the network expects."""
        return IMAGENET_MEAN, IMAGENET_STD

    def load_pretrained(self, network: nn.Module) -> None:
        """Put starting weights into `network`, if this encoder has any."""

    def build(self, view: ViewSpec) -> EncoderModule:
        if not view.is_image:
            raise SettingsError(
                f'The encoder "{self.name}" needs images, but view "{view.name}" holds a {view.kind}. '
                "Leave the encoder out to get one that suits it."
            )
        return Backbone(self, view.kind)


class PretrainedEncoder(ImageEncoder):
    """An image encoder from a library that publishes weights."""

    model: str = Field("resnet50", description="The library's name for the architecture.")
    pretrained: bool = Field(True, description="Start from published weights, downloaded on first use.")
    weights: Path | None = Field(None, description="A file to read those weights from, in place of the hub.")

    @abstractmethod
    def fetch(self) -> nn.Module:
        """Return the same network as `network`, with its pretrained weights."""

    def load_pretrained(self, network: nn.Module) -> None:
        if not self.pretrained:
            return
        try:
            # Whether weights were fetched must not shift the random numbers that training draws next.
            with torch.random.fork_rng(devices=[]):
                network.load_state_dict(self.fetch().state_dict())
        except Exception as error:  # each hub client and file format has exceptions of its own
            cause = " ".join(str(error).split())[:300]
            raise PluginError(
                f'The weights of {self.name} model "{self.model}" could not be '
                f"{f'read from {self.weights}' if self.weights else 'downloaded'}: {cause} "
                "Connect to the internet, name a file of them with the encoder's option `weights`, "
                "or set `pretrained: false`."
            ) from error


class Backbone(EncoderModule):
    """The module that every image encoder builds."""

    def __init__(self, encoder: ImageEncoder, kind: str) -> None:
        super().__init__()
        self.encoder, self.frozen = encoder, encoder.frozen
        self.network = encoder.network().requires_grad_(not self.frozen).eval()
        self.pixels = Pixels(kind, encoder.size, *encoder.statistics())
        self.network.to(memory_format=torch.channels_last)
        try:
            with torch.no_grad():
                self.width = self.network(torch.zeros(1, 3, encoder.size, encoder.size)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise SettingsError(
                f'The encoder "{encoder.name}" can\'t take images of size {encoder.size}: {error} Try 224.'
            ) from error
        self.train()

    def forward(self, rows: Tensor) -> Tensor:
        return self.network(self.pixels(rows))

    def load_pretrained(self) -> None:
        self.encoder.load_pretrained(self.network)

    def train(self, mode: bool = True) -> Self:
        # Batch statistics and dropout would make a frozen encoder's features depend on more than the image.
        return super().train(mode and not self.frozen)
