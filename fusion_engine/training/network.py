"""KPHD-Net's layers: an encoder and a head for each view, and the pseudo-view."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fusion_engine.basics.errors import DataError
from fusion_engine.components import Divergence, Encoder, Head, Opinions, PerView
from fusion_engine.components.encoder import encode_images
from fusion_engine.components.outputs import OUTPUT_KINDS, OutputEncoder, OutputHead
from fusion_engine.components.shortcuts import Linear, linear
from fusion_engine.data.views import ViewSpec
from fusion_engine.opinion import Opinion
from fusion_engine.settings.model import ModelSettings


class Branch(NamedTuple):
    """What the network takes of a view, and what it makes evidence with. Outputs have no encoder."""

    spec: ViewSpec
    encoder: Encoder | None
    head: Head
    divergence: Divergence | None = None


class EvidenceNetwork(nn.Module):
    """Gives an opinion for each of V views, and the pseudo-view's as the joint one."""

    def __init__(self, branches: Sequence[Branch], classes: int, settings: ModelSettings) -> None:
        super().__init__()
        self.specs, self.classes, self.settings = [branch.spec for branch in branches], classes, settings
        self.branches, encoders, heads = branches, {}, {}
        for spec, encoder, head, _ in branches:
            if encoder is None and spec.shape != (classes,):
                raise DataError(
                    f'View "{spec.name}" holds {spec.kind} of shape {spec.shape}, but there are {classes} '
                    "classes. Give a column for each class, in sorted order."
                )
            encoders[spec.name] = module = encoder.build(spec) if encoder else OutputEncoder(classes)
            heads[spec.name] = head.build(module.width, classes) if encoder else OutputHead(classes)
        self.encoders, self.heads = PerView(encoders), PerView(heads)
        # Other classifiers' outputs stay out of the pseudo-view, which would learn them anew.
        joined = [index for index, spec in enumerate(self.specs) if spec.kind not in OUTPUT_KINDS]
        self.joined = joined if settings.pseudo_view and len(joined) > 1 else []
        if self.joined:
            width, hidden = sum(encoders[self.specs[v].name].width for v in joined), settings.pseudo_hidden
            layers = [Linear(width, hidden), nn.ReLU()] if hidden else []
            self.pseudo_head = nn.Sequential(*layers, settings.head.build(hidden or width, classes))

    def forward(self, vectors: list[Tensor]) -> Opinions:
        return self.opinions(self.features(vectors))

    def features(self, vectors: list[Tensor]) -> list[Tensor]:
        """Return what the heads take. The vectors of an image or a series are its features already."""
        parts = zip(self.specs, self.encoders, vectors, strict=True)
        return [encoder.features_of(x) if len(spec.shape) == 1 else x for spec, encoder, x in parts]

    def opinions(self, features: list[Tensor]) -> Opinions:
        views = Opinion.from_evidence(torch.stack([h(f) for h, f in zip(self.heads, features, strict=True)]))
        return Opinions(views, partial(self.pseudo_view, features) if self.joined else None)

    def pseudo_view(self, features: list[Tensor], trust: Tensor) -> Opinion:
        weight = Opinion.from_evidence(self._pseudo_evidence(features, trust.unsqueeze(-1))).weight
        return Opinion(weight * self.pseudo_trust(trust).unsqueeze(1))

    def _pseudo_evidence(self, features: list[Tensor], trust: Tensor) -> Tensor:
        if self.training or not self.settings.pseudo_hidden:
            return self.pseudo_head(torch.cat([features[v] * trust[v] for v in self.joined], -1))
        # Trust scales each view's part of the narrow hidden layer, so no wide features are copied.
        first, activation, head = self.pseudo_head
        assert isinstance(first, Linear)
        weights = first.weight.split([features[v].shape[1] for v in self.joined], 1)
        parts = [linear(features[v], own.contiguous()) for v, own in zip(self.joined, weights, strict=True)]
        return head(activation((torch.stack(parts) * self._of_joined(trust)).sum(0) + first.bias))

    def pseudo_trust(self, trust: Tensor) -> Tensor:
        """Return (B,): 0 unless two views have trust, and 1 once two have it fully."""
        joined = self._of_joined(trust)
        return (joined.sum(0) - joined.amax(0)).clamp(0, 1)

    def _of_joined(self, trust: Tensor) -> Tensor:
        return trust if len(self.joined) == len(trust) else torch.stack([trust[v] for v in self.joined])

    def prepare(self, inputs: list[Tensor]) -> list[Tensor]:
        """Return training inputs after the encoders' fixed parts; images wait for their crop."""
        parts = zip(self.specs, self.encoders, inputs, strict=True)
        return [rows if spec.is_image else encoder.prepare(rows) for spec, encoder, rows in parts]

    def encode(
        self, prepared: list[Tensor], places: Tensor | None = None, views: Sequence[int] | None = None
    ) -> list[Tensor]:
        """Return the features of prepared inputs, or of those `views`. places: of the images' crops."""
        parts, crop = list(zip(self.specs, self.encoders, prepared, strict=True)), self.settings.train.crop
        return [
            encode_images(encoder, rows, crop, places) if spec.is_image else encoder(rows)
            for spec, encoder, rows in (parts if views is None else [parts[v] for v in views])
        ]
