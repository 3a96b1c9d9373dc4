"""Backbones from timm and torchvision."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field
from torch import nn

from fusion_engine.basics.errors import SettingsError, unknown
from fusion_engine_plugins.encoders.images.backbone import PretrainedEncoder

# DenseNet's published files say `norm.1` for the layer that is now called `norm1`.
_OLD_DENSE_NAME = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])")


class Timm(PretrainedEncoder):
    """Any timm model, such as resnet50, densenet121, vit_small_patch16_224 or vit_small_patch14_dinov2."""

    name: ClassVar[str] = "timm"

    def network(self) -> nn.Module:
        return self._create()

    def fetch(self) -> nn.Module:
        local = {"file": str(self.weights), "custom_load": False} if self.weights else None
        return self._create(pretrained=True, pretrained_cfg_overlay=local)

    def statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        published = self._published()
        return published.mean, published.std

    def _create(self, **options: Any) -> nn.Module:
        import timm

        if self._published().fixed_input_size:
            options["img_size"] = self.size
        return timm.create_model(self.model, num_classes=0, **options)

    def _published(self) -> Any:
        import timm

        if not timm.is_model(self.model):
            raise SettingsError(unknown("timm model", self.model, timm.list_models()))
        try:
            return timm.get_pretrained_cfg(self.model) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            tagged = timm.list_pretrained(self.model.partition(".")[0] + ".*")
            raise SettingsError(unknown("timm weights", self.model, tagged)) from error


class Torchvision(PretrainedEncoder):
    """A torchvision classifier without its last layer, such as resnet50, densenet121 or vit_b_16."""

    name: ClassVar[str] = "torchvision"
    normalise: Literal["published", "imagenet"] = Field(
        "published", description="Whose means and deviations: those of the published weights, or ImageNet's."
    )

    def network(self) -> nn.Module:
        from torchvision import models

        # These two return extra outputs in training, and SqueezeNet has no last linear layer to remove.
        unsuited = ["googlenet", "inception*", "squeezenet*"]
        if self.model not in (known := models.list_models(models, exclude=unsuited)):
            raise SettingsError(unknown("torchvision model", self.model, known))
        return _without_last_layer(models.get_model(self.model))

    def fetch(self) -> nn.Module:
        from timm.models import load_state_dict
        from torchvision import models

        network = models.get_model(self.model, weights=None if self.weights else "DEFAULT", progress=False)
        if self.weights:
            tensors = load_state_dict(str(self.weights))
            network.load_state_dict({_OLD_DENSE_NAME.sub(r"\1\2", name): x for name, x in tensors.items()})
        return _without_last_layer(network)

    def statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        from torchvision import models

        if self.normalise == "imagenet":
            return super().statistics()
        # A model's several sets of weights may differ in this, and a file's name tells which it holds.
        published = models.get_model_weights(self.model)
        named = (each for each in published if self.weights and each.url.endswith(f"/{self.weights.name}"))
        preparation = next(named, published.DEFAULT).transforms()
        return preparation.mean, preparation.std


def _without_last_layer(network: nn.Module) -> nn.Module:
    *_, last = (name for name, module in network.named_modules() if isinstance(module, nn.Linear))
    network.set_submodule(last, nn.Identity())
    return network
