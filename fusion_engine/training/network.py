"""The part of a model that trains: an encoder and a head for each view, the pseudo-view and the rule."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Encoder, EncoderModule, Head
from fusion_engine.data.crops import centre_crop, crop_at
from fusion_engine.data.views import ViewSpec
from fusion_engine.components.outputs import OUTPUT_KINDS, OutputEncoder, OutputHead
from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ModelSettings

Branch = tuple[ViewSpec, Encoder | None, Head]


class EvidenceNetwork(nn.Module):
    """Gives an opinion for each of V views, and the pseudo-view's."""

    def __init__(self, branches: Sequence[Branch], classes: int, settings: ModelSettings) -> None:
        super().__init__()
        self.specs = [spec for spec, _, _ in branches]
        self.classes, self.rule, self.crop = classes, settings.rule, settings.train.crop
        built = [_built(*branch, classes) for branch in branches]
        self.encoders: Sequence[EncoderModule] = nn.ModuleList(e for e, _ in built)  # type: ignore[assignment]
        self.heads = nn.ModuleList(head for _, head in built)
        # Other classifiers' outputs stay out of the pseudo-view, which would learn them anew.
        joined = [index for index, spec in enumerate(self.specs) if spec.kind not in OUTPUT_KINDS]
        self.joined = joined if settings.pseudo_view and len(joined) > 1 else []
        if self.joined:
            width, hidden = sum(self.encoders[v].width for v in joined), settings.pseudo_hidden
            layers = [nn.Linear(width, hidden), nn.ReLU()] if hidden else []
            self.pseudo_head = nn.Sequential(*layers, settings.head.build(hidden or width, classes))

    def prepare(self, inputs: list[Tensor]) -> list[Tensor]:
        """Return the inputs after the encoders' fixed parts; images wait for their crop."""
        parts = zip(self.specs, self.encoders, inputs, strict=True)
        return [rows if spec.is_image else encoder.prepare(rows) for spec, encoder, rows in parts]

    def encode(self, prepared: list[Tensor]) -> list[Tensor]:
        """Return each view's features (B, width). In training, a sample's images share one random crop."""
        random_crop = self.training and any(spec.is_image for spec in self.specs)
        places = torch.rand(len(prepared[0]), 2, device=prepared[0].device) if random_crop else None
        return [self.encode_view(index, rows, places) for index, rows in enumerate(prepared)]

    def encode_view(self, index: int, prepared: Tensor, places: Tensor | None = None) -> Tensor:
        encoder = self.encoders[index]
        if not self.specs[index].is_image:
            return encoder(prepared)
        return encode_images(encoder, prepared, self.crop, places)

    def view_opinions(self, features: list[Tensor]) -> Opinion:
        """Return (V, B, K), before trust."""
        return Opinion.from_evidence(torch.stack([h(f) for h, f in zip(self.heads, features, strict=True)]))

    def voices(self, features: list[Tensor], views: Opinion, trust: Tensor) -> Opinion:
        """Return what the rule fuses: the views scaled by `trust` (V, B), then the pseudo-view if any."""
        weights = views.weight * trust.unsqueeze(-1)
        if not self.joined:
            return Opinion(weights)
        together = torch.cat([features[v] * trust[v].unsqueeze(-1) for v in self.joined], -1)
        pseudo = Opinion.from_evidence(self.pseudo_head(together)).weight * self.pseudo_trust(trust)[:, None]
        return Opinion(torch.cat([weights, pseudo.unsqueeze(0)]))

    def pseudo_trust(self, trust: Tensor) -> Tensor:
        """Return (B,): 0 unless two views have trust, and 1 once two have it fully."""
        joined = trust if len(self.joined) == len(trust) else torch.stack([trust[v] for v in self.joined])
        return (joined.sum(0) - joined.amax(0)).clamp(0, 1)


def encode_images(
    encoder: EncoderModule, images: Tensor, crop: float, places: Tensor | None = None
) -> Tensor:
    """Return float32 features of images cropped at `places`, or centrally; a GPU works in bfloat16."""
    cropped = centre_crop(images, crop) if places is None else crop_at(images, crop, places)
    if not images.is_cuda:
        return encoder(encoder.prepare(cropped))
    with torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(False), cache_enabled=False):
        return encoder(encoder.prepare(cropped)).float()


def _built(
    spec: ViewSpec, encoder: Encoder | None, head: Head, classes: int
) -> tuple[EncoderModule, nn.Module]:
    if encoder is not None:
        module = encoder.build(spec)
        return module, head.build(module.width, classes)
    if spec.shape != (classes,):
        raise DataError(
            f'View "{spec.name}" holds {spec.kind} of shape {spec.shape}, but there are {classes} classes. '
            "Give a column for each class, in sorted order."
        )
    return OutputEncoder(spec.kind, classes), OutputHead(classes)
